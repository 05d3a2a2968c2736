//! The records of a PAX header, which hold what does not fit in a tar header.

use std::collections::HashMap;

const NANOSECONDS_IN_SECOND: i128 = 1_000_000_000;

pub type PaxRecords = HashMap<Vec<u8>, Vec<u8>>;

/// Adds the records of one header, or returns `None` if it is damaged.
///
/// Each record is `LENGTH KEY=VALUE` and a line break. The tar crate's own parser is not used, because it drops a record
/// whose value has a line break too.
pub fn parse_records(mut bytes: &[u8], records: &mut PaxRecords) -> Option<()> {
    while !bytes.is_empty() {
        let space = bytes.iter().position(|byte| *byte == b' ')?;
        let length = str::from_utf8(&bytes[..space]).ok()?.parse().ok()?;
        let (record, rest) = bytes.split_at_checked(length)?;

        let assignment = record.get(space + 1..)?.strip_suffix(b"\n")?;
        let equals = assignment.iter().position(|byte| *byte == b'=')?;
        records.insert(assignment[..equals].to_vec(), assignment[equals + 1..].to_vec());
        bytes = rest;
    }
    Some(())
}

/// Writes a time as a decimal number of seconds.
pub fn format_time((seconds, nanoseconds): (i64, u32)) -> String {
    let total = i128::from(seconds) * NANOSECONDS_IN_SECOND + i128::from(nanoseconds);
    let sign = if total < 0 { "-" } else { "" };
    format!("{sign}{}.{:09}", total.abs() / NANOSECONDS_IN_SECOND, total.abs() % NANOSECONDS_IN_SECOND)
}

pub fn parse_time(bytes: &[u8]) -> Option<(i64, u32)> {
    let text = str::from_utf8(bytes).ok()?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    // The fraction is padded or cut to nine digits.
    let total: i128 = format!("{whole}{fraction:0<9.9}").parse().ok()?;

    let seconds = total.div_euclid(NANOSECONDS_IN_SECOND).try_into().ok()?;
    let nanoseconds = total.rem_euclid(NANOSECONDS_IN_SECOND).try_into().ok()?;
    Some((seconds, nanoseconds))
}
