//! A route's paths, in the one form that the proxy matches and sends.

use percent_encoding::percent_decode_str;

/// Resolves dot segments, doubled slashes and needless escapes. Returns `None` for a path that servers read in
/// different ways, because one of those could lead outside the route's prefix.
pub fn normalise(path: &str) -> Option<String> {
    let mut segments = Vec::new();
    let mut ends_in_slash = true;
    for segment in path.strip_prefix('/')?.split('/') {
        let decoded = percent_decode_str(segment).decode_utf8().ok()?;
        ends_in_slash = matches!(&*decoded, "" | "." | "..");
        match &*decoded {
            "" | "." => {}
            ".." => drop(segments.pop()),
            name if is_ambiguous(name) => return None,
            _ => segments.push(escape(segment)),
        }
    }

    let mut normal = format!("/{}", segments.join("/"));
    if ends_in_slash && !segments.is_empty() {
        normal.push('/');
    }
    Some(normal)
}

fn is_ambiguous(decoded: &str) -> bool {
    // Some servers decode a % a second time. Unicode normalisation turns the last six into dots and slashes.
    let is_unsafe = |c: char| c.is_control() || "/\\%\u{2024}\u{2025}\u{fe52}\u{ff0e}\u{ff0f}\u{ff3c}".contains(c);
    // Tomcat reads "..;x" as "..", Windows ".. " too, and a server that decodes before it parses "..?x".
    let name = decoded.split([';', '?', '#']).next().unwrap_or_default();
    let is_only_dots = name.trim_matches(['.', ' ']).is_empty();

    decoded.contains(is_unsafe) || is_only_dots
}

/// Unreserved characters are never escaped. A delimiter stays as it came, since a server may tell : from %3A.
fn escape(segment: &str) -> String {
    let mut escaped = String::new();
    let mut rest = segment.as_bytes();
    while let Some(&first) = rest.first() {
        let (written, after) = rest.split_at(if first == b'%' { rest.len().min(3) } else { 1 });
        let byte = percent_encoding::percent_decode(written).next().unwrap_or(first);
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) || b"!$&'()*+,;=:@".contains(&first) {
            escaped.push(byte.into());
        } else {
            escaped.push_str(percent_encoding::percent_encode_byte(byte));
        }
        rest = after;
    }
    escaped
}

/// Returns whether a normalised `path` is `prefix` or lies below it.
pub fn is_under(path: &str, prefix: &str) -> bool {
    path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/') || prefix.ends_with('/'))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_path_has_one_form() {
        for (path, normal) in [
            ("/", "/"),
            ("/v1/../admin", "/admin"),
            ("/v1/%2e%2E/admin", "/admin"),
            ("/../../v1//./items/", "/v1/items/"),
            ("/v1/items/..", "/v1/"),
            ("/%76%31/a%20b/caf%c3%a9/é", "/v1/a%20b/caf%C3%A9/%C3%A9"),
            ("/v1/m:run/m%3arun/.git", "/v1/m:run/m%3Arun/.git"),
        ] {
            assert_eq!(normalise(path).as_deref(), Some(normal), "{path}");
        }
    }

    #[test]
    fn a_path_with_two_readings_is_refused() {
        for segment in [
            "..%2fadmin",
            "..%5cadmin",
            "..\\a",
            "%252e%252e",
            "..;",
            "..%20",
            "..%3f",
            "%c0%ae",
            "%00",
            "%0d%0a",
            "%",
            "．．",
        ] {
            assert_eq!(normalise(&format!("/v1/{segment}/x")), None, "{segment}");
        }
    }

    #[test]
    fn a_prefix_ends_at_a_slash() {
        assert!(is_under("/v1", "/v1") && is_under("/v1/a", "/v1") && is_under("/v1/a", "/v1/") && is_under("/a", "/"));
        assert!(!is_under("/v10", "/v1") && !is_under("/v1;x", "/v1") && !is_under("/v1", "/v1/"));
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn a_normal_path_is_left_alone_by_us_and_by_a_url_parser(path in r"/(/|/|\.|\.\.|%2e|%41|%3a|%20|a|é|;){0,12}") {
            if let Some(normal) = normalise(&path) {
                prop_assert_eq!(normalise(&normal), Some(normal.clone()));
                let url = url::Url::parse(&format!("https://host.test{normal}")).unwrap();
                prop_assert_eq!(url.path(), normal);
            }
        }
    }
}
