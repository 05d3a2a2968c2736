//! Names of objects, checked before they go in a request.

/// Whether `name` can name a Kubernetes object, and so can go in a URL or a selector as it is.
pub fn is_name(name: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 253 && name.starts_with(plain) && name.chars().all(|c| plain(c) || matches!(c, '-' | '.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_leave_its_place_in_a_url() {
        assert!(is_name("run-1.a"));
        for bad in ["", "..", "../secrets", "a/b", "a?watch=1", "a,b", "A", "a%2f"] {
            assert!(!is_name(bad), "{bad}");
        }
    }
}
