//! A Kubernetes quantity, such as `500m`, `2` or `256Mi`.

use std::borrow::Cow;
use std::fmt;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

const BILLION: u128 = 1_000_000_000;
/// Each suffix in billionths.
const SUFFIXES: [(&str, u128); 8] = [
    ("", BILLION),
    ("m", 1_000_000),
    ("k", 1_000 * BILLION),
    ("M", 1_000_000 * BILLION),
    ("G", BILLION * BILLION),
    ("Ki", BILLION << 10),
    ("Mi", BILLION << 20),
    ("Gi", BILLION << 30),
];

/// Keeps the user's spelling, so that a message can quote it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "IntOrString", into = "String")]
pub struct Quantity {
    text: String,
    billionths: u128,
}

impl Quantity {
    /// Whole units, rounded up: bytes, for a size.
    pub fn units(&self) -> u64 {
        self.scaled(BILLION)
    }

    /// Thousandths, rounded up: millicores, for CPU.
    pub fn millis(&self) -> u64 {
        self.scaled(1_000_000)
    }

    /// Billionths, in which money is counted.
    pub fn nanos(&self) -> u64 {
        self.scaled(1)
    }

    fn scaled(&self, step: u128) -> u64 {
        u64::try_from(self.billionths.div_ceil(step)).unwrap_or(u64::MAX)
    }
}

impl std::str::FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let billionths =
            parse(text).ok_or_else(|| format!("{text:?} is not a quantity; write it like 2, 500m or 256Mi"))?;
        Ok(Self { text: text.to_owned(), billionths })
    }
}

fn parse(text: &str) -> Option<u128> {
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, "0"));
    if whole.len() > 12 || fraction.len() > 9 {
        return None;
    }
    let unit = SUFFIXES.iter().find(|(name, _)| *name == suffix)?.1;
    let denominator = 10_u128.pow(u32::try_from(fraction.len()).ok()?);
    Some(whole.parse::<u128>().ok()? * unit + (fraction.parse::<u128>().ok()? * unit).div_ceil(denominator))
}

impl TryFrom<IntOrString> for Quantity {
    type Error = String;

    fn try_from(value: IntOrString) -> Result<Self, String> {
        match value {
            IntOrString::Int(number) => number.to_string().parse(),
            IntOrString::String(text) => text.parse(),
        }
    }
}

impl From<Quantity> for String {
    fn from(amount: Quantity) -> Self {
        amount.text
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "pattern": r"^[0-9]{1,12}(\.[0-9]{1,9})?(m|k|M|G|Ki|Mi|Gi)?$",
            "maxLength": 24,
            "minimum": 0,
            "maximum": i32::MAX,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_spelling_has_its_value() {
        let amount = |text: &str| text.parse::<Quantity>().unwrap();
        assert_eq!(amount("500m").millis(), 500);
        assert_eq!(amount("1.5").millis(), 1500);
        assert_eq!(amount("1.5Gi").units(), 3 << 29);
        assert_eq!(amount("64k").units(), 64_000);
        assert_eq!(amount("0.000000001").nanos(), 1);
        assert_eq!(amount("999999999999Gi").units(), u64::MAX);
        assert_eq!(serde_json::from_str::<Quantity>("2").unwrap().millis(), 2000);
        for bad in ["", "-1", "1GB", "Mi", "1.", ".5", "1.2.3", "1e3", " 1"] {
            assert!(bad.parse::<Quantity>().is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn the_parser_takes_exactly_what_the_schema_admits(text in "[0-9]{0,14}\\.?[0-9]{0,11}[mkMGKi€]{0,2}") {
            let schema = Quantity::json_schema(&mut SchemaGenerator::default());
            let pattern = regex::Regex::new(schema.get("pattern").unwrap().as_str().unwrap()).unwrap();
            prop_assert_eq!(text.parse::<Quantity>().is_ok(), pattern.is_match(&text));
        }
    }
}
