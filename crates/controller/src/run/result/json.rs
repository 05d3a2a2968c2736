//! Reads /work/result.json. A value is returned exactly or not at all, so what a status would change is refused.

use std::fmt;

use sandboxrun_api::json::RESERVED_KEY;
use sandboxrun_api::text;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// Limit: The nesting of a result. JSON readers refuse deep nesting, which would break every list of runs for them.
const MAX_DEPTH: usize = 32;

/// Each message continues a sentence that begins with the file's name, and locates a value by its JSON Pointer.
#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error("is not JSON: {0}")]
    Syntax(#[from] serde_json::Error),
    #[error("is not JSON: it is not UTF-8 text")]
    NotText,
    #[error(
        "is not JSON: JSON has no NaN or Infinity, and line {line} column {column} has one; write null or a string"
    )]
    NotFinite { line: usize, column: usize },
    #[error("is nested more than {MAX_DEPTH} deep; flatten it")]
    TooDeep,
    #[error("holds a control or invisible character at {0:?}; remove it, or return the data as a file")]
    UnsafeText(String),
    #[error(
        "holds a number at {0:?} that would be rounded, since a status holds signed 64-bit integers and 64-bit floats; \
         write it as a string"
    )]
    Rounded(String),
    #[error("holds the key {0:?} twice, and one value would be lost; rename one")]
    DuplicateKey(String),
    #[error("holds the key {RESERVED_KEY:?}, which JSON readers in Rust take for an instruction; rename it")]
    ReservedKey,
}

pub fn parse(bytes: &[u8]) -> Result<Value, JsonError> {
    let text = text::decode(bytes).ok_or(JsonError::NotText)?;
    let raw = serde_json::from_str(&text).map_err(|error| {
        let line = error.line();
        let column = error.column();
        let rest = text.split('\n').nth(line.saturating_sub(1)).and_then(|line| line.get(column.saturating_sub(1)..));
        let is_not_finite = rest.is_some_and(|rest| rest.starts_with("NaN") || rest.starts_with("Infinity"));
        if is_not_finite { JsonError::NotFinite { line, column } } else { error.into() }
    })?;
    exact(raw, "", 0)
}

fn exact(raw: &RawValue, pointer: &str, depth: usize) -> Result<Value, JsonError> {
    let source = raw.get();
    let safe = |text: String| {
        if text::clean(text.as_bytes()) == text { Ok(text) } else { Err(JsonError::UnsafeText(pointer.to_owned())) }
    };
    match source.as_bytes().first() {
        _ if depth > MAX_DEPTH => Err(JsonError::TooDeep),
        Some(b'[') => {
            let items = serde_json::from_str::<Vec<&RawValue>>(source)?.into_iter().enumerate();
            items.map(|(index, item)| exact(item, &format!("{pointer}/{index}"), depth + 1)).collect()
        }
        Some(b'{') => {
            let mut fields = Map::new();
            for (key, item) in serde_json::Deserializer::from_str(source).deserialize_map(Entries)? {
                if key == RESERVED_KEY {
                    return Err(JsonError::ReservedKey);
                }
                let pointer = format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
                if fields.insert(safe(key)?, exact(item, &pointer, depth + 1)?).is_some() {
                    return Err(JsonError::DuplicateKey(pointer));
                }
            }
            Ok(fields.into())
        }
        Some(b'"') => Ok(safe(serde_json::from_str(source)?)?.into()),
        Some(b'-' | b'0'..=b'9') => number(source).ok_or_else(|| JsonError::Rounded(pointer.to_owned())),
        _ => Ok(serde_json::from_str(source)?),
    }
}

fn number(literal: &str) -> Option<Value> {
    if !literal.contains(['.', 'e', 'E']) {
        return literal.parse::<i64>().ok().map(Value::from);
    }
    let float = literal.parse::<f64>().ok().filter(|float| float.is_finite())?;
    let digits = |text: &str| {
        let all: String = text.chars().take_while(|c| !matches!(c, 'e' | 'E')).filter(char::is_ascii_digit).collect();
        all.trim_matches('0').to_owned()
    };
    // A float is written in its shortest form, as Python does, or to a fixed count of digits, as C does.
    let written = digits(literal);
    let forms = [format!("{float:e}"), format!("{float:.*e}", written.len().saturating_sub(1).min(800))];
    forms.iter().any(|form| digits(form) == written).then(|| float.into())
}

/// Gives every entry of an object, where a map would keep one for each key.
struct Entries;

impl<'de> Visitor<'de> for Entries {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn what_would_change_or_harm_a_reader_is_refused_by_its_place() {
        let deep = format!("{}{}", "[".repeat(4000), "]".repeat(4000));
        for (json, cause) in [
            (r#"{"n": 9223372036854775809}"#, r#"a number at "/n""#),
            (r#"{"a/b": [0, -9223372036854775809]}"#, r#"a number at "/a~1b/1""#),
            ("3.141592653589793238462643", "rounded"),
            ("9007199254740993.0", "rounded"),
            ("1e-400", "rounded"),
            ("1e400", "rounded"),
            ("{\"a\":\n NaN}", "no NaN or Infinity, and line 2"),
            ("[-Infinity]", "no NaN or Infinity"),
            (r#"{"a": 1, "a": 2}"#, r#"the key "/a" twice"#),
            (r#"[{"a": 0, "\u0024serde_json::private::RawValue": "[1]"}]"#, "an instruction"),
            (r#"{"\u007f": 1}"#, "control"),
            (r#"["\ud800"]"#, "not JSON"),
            (&deep, "nested"),
        ] {
            let message = parse(json.as_bytes()).unwrap_err().to_string();
            assert!(message.contains(cause), "{cause}: {message}");
        }
    }

    #[test]
    fn a_file_as_programs_write_it_is_taken() {
        let written =
            b"\xef\xbb\xbf {\"a\": null, \"b\": [0.10000000000000001, 1.500000, 0.0, 9223372036854775807]}\r\n";
        assert_eq!(parse(written).unwrap(), json!({"a": null, "b": [0.1, 1.5, 0.0, i64::MAX]}));
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn every_integer_and_float_survives_being_read_written_and_read_again(integer: i64, bits: u64) {
            let float = Some(f64::from_bits(bits)).filter(|float| float.is_finite()).unwrap_or(0.0);
            let value = parse(format!("[{integer}, {float:?}, {float:.16e}]").as_bytes()).unwrap();
            prop_assert_eq!(serde_json::from_str::<Value>(&value.to_string()).unwrap(), json!([integer, float, float]));
        }
    }
}
