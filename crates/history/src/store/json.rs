//! The JSON form of a cassette: the same records, each on a line of its own behind its checksum.

use std::{
    fmt,
    io::{self, Read, Write},
};

use chaintape_core::{ItemBudget, read_large_json};
use serde::{
    Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor},
};

use super::record::{FORMAT_NAME, FORMAT_VERSION, Record, check_version};

/// The checksum of a record's Borsh encoding, so that the layout of the JSON does not matter.
/// Traffic is kept as text, and has no checksum.
fn checksum(record: &Record) -> io::Result<String> {
    let is_text = matches!(record, Record::Traffic { .. });
    Ok(if is_text {
        String::new()
    } else {
        format!("{:08x}", crc32fast::hash(&borsh::to_vec(record)?))
    })
}

/// Whether a file that starts like this is a cassette of history, and not one of traffic alone.
pub(super) fn has_records(start: &[u8]) -> bool {
    let start = String::from_utf8_lossy(start);
    start.find("\"records\"").is_some_and(|at| {
        start
            .find("\"interactions\"")
            .is_none_or(|other| at < other)
    })
}

pub(super) fn write(
    out: &mut dyn Write,
    records: impl Iterator<Item = io::Result<Record>>,
) -> io::Result<()> {
    write!(
        out,
        r#"{{"format":"{FORMAT_NAME}","version":{FORMAT_VERSION},"records":["#
    )?;
    for (index, record) in records.enumerate() {
        let record = record?;
        out.write_all(if index == 0 { b"\n" } else { b",\n" })?;
        serde_json::to_writer(&mut *out, &(checksum(&record)?, record))?;
    }
    out.write_all(b"\n]}\n")
}

/// A callback that takes a record, and whether it matches its checksum.
pub(super) type OnRecord<'a> = &'a mut dyn FnMut(Record, bool) -> io::Result<()>;

pub(super) fn read(source: &mut dyn Read, on_record: OnRecord<'_>) -> io::Result<()> {
    let budget = ItemBudget::default();
    let parsed = read_large_json(source, 0, &budget, Document(on_record, &budget));
    parsed.map_err(|error| {
        io::Error::other(if error.is_eof() {
            format!("it ends early ({error})")
        } else {
            error.to_string()
        })
    })
}

/// Visits the whole document as a map, and its list of records as a sequence.
struct Document<'a>(OnRecord<'a>, &'a ItemBudget);

impl<'de> Visitor<'de> for Document<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with `format`, `version` and a list of `records`")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let mut missing = vec!["format", "version", "records"];
        while let Some(key) = map.next_key::<String>()? {
            missing.retain(|name| *name != key);
            match key.as_str() {
                "format" if map.next_value::<String>()? == FORMAT_NAME => {}
                "format" => {
                    return Err(Error::custom(format!("`format` is not \"{FORMAT_NAME}\"")));
                }
                "version" => check_version(map.next_value()?).map_err(Error::custom)?,
                "records" => map.next_value_seed(Document(self.0, self.1))?,
                _ => map.next_value::<IgnoredAny>().map(drop)?,
            }
        }
        missing
            .first()
            .map_or(Ok(()), |name| Err(Error::missing_field(name)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while let Some((stated, record)) = list.next_element::<(String, Record)>()? {
            let is_intact = checksum(&record).map_err(Error::custom)? == stated;
            (self.0)(record, is_intact).map_err(Error::custom)?;
            self.1.renew();
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Document<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}
