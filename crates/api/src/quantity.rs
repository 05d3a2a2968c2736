//! A Kubernetes quantity, such as `500m`, `2` or `256Mi`.

use std::borrow::Cow;
use std::fmt;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

const BILLION: u128 = 1_000_000_000;
/// The CRDs admit only these suffixes, and at most this many digits before the point.
const SPEC_SUFFIXES: [&str; 8] = ["", "m", "k", "M", "G", "Ki", "Mi", "Gi"];
const MAX_SPEC_DIGITS: usize = 12;

/// A quantity in a run or a policy. It keeps the user's spelling, so that a message can quote it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "IntOrString", into = "String")]
pub struct Quantity {
    text: String,
    billionths: u128,
}

impl Quantity {
    /// Returns the thousandths in a quantity that the cluster reports, or `u64::MAX` if there are more. A node or a
    /// quota can be larger than anything that a spec may hold, so this takes every suffix and exponent of Kubernetes.
    pub fn parse_millis(text: &str) -> Option<u64> {
        let billionths = Parts::of(text).billionths()?;
        Some(round_up(billionths, 1_000_000))
    }

    /// Returns whole units, rounded up. For a size, those are bytes.
    pub fn units(&self) -> u64 {
        round_up(self.billionths, BILLION)
    }

    /// Returns thousandths, rounded up. For CPU, those are millicores.
    pub fn millis(&self) -> u64 {
        round_up(self.billionths, 1_000_000)
    }

    /// Returns billionths, in which money is counted.
    pub fn nanos(&self) -> u64 {
        round_up(self.billionths, 1)
    }
}

fn round_up(billionths: u128, step: u128) -> u64 {
    u64::try_from(billionths.div_ceil(step)).unwrap_or(u64::MAX)
}

impl std::str::FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = Parts::of(text);
        match parts.billionths() {
            Some(billionths) if parts.fits_spec() => Ok(Self { text: text.to_owned(), billionths }),
            _ => Err(format!("{text:?} is not a quantity; write it like 2, 500m or 256Mi")),
        }
    }
}

/// A quantity's text, taken apart. `1.5Gi` has the parts `1`, `5` and `Gi`.
struct Parts<'a> {
    whole: &'a str,
    fraction: &'a str,
    suffix: &'a str,
}

impl<'a> Parts<'a> {
    fn of(text: &'a str) -> Self {
        let suffix_start = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (number, suffix) = text.split_at(suffix_start);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, "0"));
        Self { whole, fraction, suffix }
    }

    fn fits_spec(&self) -> bool {
        self.whole.len() <= MAX_SPEC_DIGITS && SPEC_SUFFIXES.contains(&self.suffix)
    }

    /// The value saturates. Kubernetes keeps no more than nine decimals, so a number with more is refused.
    fn billionths(&self) -> Option<u128> {
        if self.whole.is_empty() {
            return None;
        }
        let decimals = u32::try_from(self.fraction.len()).ok().filter(|decimals| *decimals <= 9)?;
        let unit = unit_in_billionths(self.suffix)?;

        // The whole part has only digits, so it fails to parse only if it is too large.
        let whole: u128 = self.whole.parse().unwrap_or(u128::MAX);
        let fraction: u128 = self.fraction.parse().ok()?;

        let of_fraction = fraction.saturating_mul(unit).div_ceil(10_u128.pow(decimals));
        Some(whole.saturating_mul(unit).saturating_add(of_fraction))
    }
}

fn unit_in_billionths(suffix: &str) -> Option<u128> {
    const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];

    if let Some(step) = BINARY.iter().position(|known| *known == suffix) {
        return Some(BILLION << (10 * step));
    }
    if let Some(step) = DECIMAL.iter().position(|known| *known == suffix) {
        return Some(1000_u128.pow(u32::try_from(step).ok()?));
    }

    let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some(10_u128.saturating_pow(9_u32.checked_add_signed(exponent)?))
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
    fn from(quantity: Quantity) -> Self {
        quantity.text
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        // The OpenAPI document has this name, and generated clients depend on it.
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
        let quantity = |text: &str| text.parse::<Quantity>().unwrap();
        assert_eq!(quantity("500m").millis(), 500);
        assert_eq!(quantity("1.5").millis(), 1500);
        assert_eq!(quantity("1.5Gi").units(), 3 << 29);
        assert_eq!(quantity("64k").units(), 64_000);
        assert_eq!(quantity("0.000000001").nanos(), 1);
        assert_eq!(quantity("999999999999Gi").units(), u64::MAX);
        assert_eq!(serde_json::from_str::<Quantity>("2").unwrap().millis(), 2000);
        for bad in ["", "-1", "1GB", "Mi", "1.", ".5", "1.2.3", "1e3", "1Ti", " 1"] {
            assert!(bad.parse::<Quantity>().is_err(), "{bad}");
        }
    }

    #[test]
    fn every_quantity_that_a_cluster_reports_is_read() {
        for (text, millis) in [
            ("500m", 500),
            ("1500u", 2),
            ("1n", 1),
            ("2Ti", 2000 << 40),
            ("2048Gi", 2000 << 40),
            ("2199023255552", 2000 << 40),
            ("3T", 3_000_000_000_000_000),
            ("12e6", 12_000_000_000),
            ("100e-3", 100),
            ("1E", u64::MAX),
            ("1Ei", u64::MAX),
            ("1e999", u64::MAX),
            (&"9".repeat(50), u64::MAX),
        ] {
            assert_eq!(Quantity::parse_millis(text), Some(millis), "{text}");
        }
        for bad in ["", "x", "1e", "-1", "1.2.3"] {
            assert_eq!(Quantity::parse_millis(bad), None, "{bad}");
        }
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn the_parser_takes_exactly_what_the_schema_admits(text in "[0-9]{0,14}\\.?[0-9]{0,11}[mkMGKieT€]{0,2}") {
            let schema = Quantity::json_schema(&mut SchemaGenerator::default());
            let pattern = regex::Regex::new(schema.get("pattern").unwrap().as_str().unwrap()).unwrap();
            prop_assert_eq!(text.parse::<Quantity>().is_ok(), pattern.is_match(&text));
        }
    }
}
