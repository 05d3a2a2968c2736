//! Names of objects, checked before they go in a request.

/// Returns whether `name` can name a Kubernetes object. Such a name needs no escaping in a URL or a selector.
pub fn is_name(name: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_allowed = |c: char| is_alphanumeric(c) || matches!(c, '-' | '.');

    name.len() <= 253 && name.starts_with(is_alphanumeric) && name.chars().all(is_allowed)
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
