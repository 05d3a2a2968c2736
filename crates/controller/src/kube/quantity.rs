//! Quantities that the cluster reports. A node or a quota can be larger than any [`Quantity`] that a run may ask for.

use sandboxrun_api::Quantity;

const LARGE: [(&str, u64); 6] =
    [("", 1), ("Ti", 1 << 40), ("Pi", 1 << 50), ("Ei", 1 << 60), ("T", 10_u64.pow(12)), ("P", 10_u64.pow(15))];

/// In thousandths. The API server writes a quantity as a whole number with a suffix.
pub fn millis(text: &str) -> Option<u64> {
    let large = LARGE
        .iter()
        .find_map(|(suffix, unit)| Some(text.strip_suffix(suffix)?.parse::<u64>().ok()?.saturating_mul(*unit)));
    large.map(|units| units.saturating_mul(1000)).or_else(|| Some(text.parse::<Quantity>().ok()?.millis()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_node_of_terabytes_is_not_read_as_empty() {
        let read = ["500m", "2Ti", "2048Gi", "2199023255552", "1Ei", "x"].map(super::millis);
        assert_eq!(read, [Some(500), Some(2000 << 40), Some(2000 << 40), Some(2000 << 40), Some(u64::MAX), None]);
    }
}
