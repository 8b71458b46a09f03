//! Parses number literals and their units.

use chaintape_core::text::suggest;
use num_bigint::BigInt;

use super::{
    parser::Parser,
    tokens::{SpannedError, Token},
};

const TIME_UNITS: [(&str, u32); 6] = [
    ("second", 1),
    ("minute", 60),
    ("hour", 3600),
    ("day", 86_400),
    ("week", 604_800),
    ("year", 365 * 86_400),
];

impl Parser<'_> {
    /// Consumes the unit after a number, if there is one, and returns its factor.
    fn unit(&mut self) -> Result<Option<BigInt>, SpannedError> {
        let Token::Name(name) = self.peek(0) else {
            return Ok(None);
        };
        let time = TIME_UNITS
            .iter()
            .find(|(unit, _)| name.strip_suffix('s').unwrap_or(name) == *unit);
        let factor = match (self.scope.decimals_of(name), time) {
            (Some(decimals), _) => BigInt::from(10).pow(decimals.into()),
            (_, Some(&(_, seconds))) => seconds.into(),
            _ if name == "bps" || name == "in" => return Ok(None),
            _ => {
                let own = self.scope.units.iter().map(|(unit, _)| unit.as_str());
                let known = own.chain([
                    "wei", "gwei", "ether", "seconds", "minutes", "hours", "days", "weeks", "years",
                ]);
                return Err((
                    self.place(),
                    format!("unknown unit `{name}`{}", suggest(name, known)),
                ));
            }
        };
        self.advance();
        Ok(Some(factor))
    }

    /// Parses a number with its unit, and multiplies it by `scale`. The result must be an integer.
    pub(super) fn number(&mut self, scale: u64) -> Result<BigInt, SpannedError> {
        let place = self.advance();
        let unit = self.unit()?;
        if matches!(self.text[place.clone()].as_bytes(), [b'0', b'0'..=b'9', ..]) {
            return Err((
                place,
                "a number starts with no zero, and has no comma or space inside".into(),
            ));
        }
        let Some((numerator, denominator)) = fraction(&self.text[place.clone()].replace('_', ""))
        else {
            return Err((
                place,
                "this is not a number; write it like 15, 1.5 ether, 15e17 or 0x0f".into(),
            ));
        };
        let problem = match unit {
            Some(_) => "this has more decimals than its unit",
            None => {
                "numbers are whole here; add a unit, as in `1.5 ether`, or scale both sides, as in \
                 `a * 100 >= b * 99`"
            }
        };
        let numerator = numerator * unit.unwrap_or_else(|| 1.into()) * scale;
        if &numerator % &denominator != BigInt::ZERO {
            return Err((place, problem.into()));
        }
        Ok(numerator / denominator)
    }
}

fn fraction(text: &str) -> Option<(BigInt, BigInt)> {
    if let Some(digits) = text.strip_prefix("0x") {
        return Some((BigInt::parse_bytes(digits.as_bytes(), 16)?, 1.into()));
    }
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, decimals) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let power = |exponent: u32| BigInt::from(10).pow(exponent);
    let digits: BigInt = format!("{whole}{decimals}").parse().ok()?;
    let exponent =
        Some(exponent.parse::<i32>().ok()?).filter(|exponent| (-255..=255).contains(exponent))?;
    let shift = exponent.checked_sub(decimals.len().try_into().ok()?)?;
    Some((
        digits * power(shift.max(0).unsigned_abs()),
        power(shift.min(0).unsigned_abs()),
    ))
}
