//! Self-contained HTML pages, which load nothing from elsewhere.

mod backtest;
mod suite;

use std::io::{self, Write};

pub use backtest::write_backtest_html;
use base64::{Engine, prelude::BASE64_STANDARD};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sha2::{Digest, Sha256};
pub use suite::{Trends, write_suite_html};

struct Page<'a> {
    title: &'a str,
    /// The heading, and the CSS class that gives it its colour.
    heading: (&'a str, &'a str),
    verdict: &'a str,
    body: Markup,
    script: &'static str,
}

impl Page<'_> {
    fn write(self, out: &mut dyn Write) -> io::Result<()> {
        // With this policy, text that somehow got through as markup could still neither run nor
        // fetch anything.
        let script = BASE64_STANDARD.encode(Sha256::digest(self.script));
        let policy =
            format!("default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{script}'");
        let (heading, colour) = self.heading;
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="generator" content="chaintape";
                    meta http-equiv="Content-Security-Policy" content=(policy);
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (heading) ": " (self.title) }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    header class=(colour) {
                        h1 { span.badge { (heading) } " " (self.verdict) }
                        p { (self.title) }
                    }
                    (self.body)
                    footer { "chaintape " (env!("CARGO_PKG_VERSION")) }
                    script type="module" { (PreEscaped(self.script)) }
                }
            }
        };
        out.write_all(page.into_string().as_bytes())
    }
}

/// A counter, in its outcome's colour unless it is 0.
fn tile(name: &str, amount: u64, colour: &str) -> Markup {
    html! { div class=[(amount > 0).then_some(colour)] { dt { (name) } dd { (amount) } } }
}

/// The controls that filter a list: a search field, and a choice of outcome.
fn filters(hint: &str, outcomes: &[String]) -> Markup {
    html! {
        input #search type="search" placeholder=(hint) aria-label="Filter";
        select #outcome aria-label="Outcome" {
            option value="" { "every outcome" }
            @for outcome in outcomes { option { (outcome) } }
        }
        span #shown {}
    }
}
