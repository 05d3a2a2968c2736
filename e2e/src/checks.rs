//! Reads what `verify` and `doctor` print with `-o json`.

use crate::Output;

impl Output {
    /// Returns each check that has this verdict, as `name: detail`.
    #[track_caller]
    pub fn with_verdict(&self, verdict: &str) -> Vec<String> {
        let report = self.json();
        assert_eq!(self.code, Some(i32::from(report["failed"] != 0)), "{self:#?}");
        let checks = report["checks"].as_array().unwrap().iter().filter(|check| check["verdict"] == verdict);
        checks
            .map(|check| format!("{}: {}", check["name"].as_str().unwrap(), check["detail"].as_str().unwrap()))
            .collect()
    }

    /// Asserts that the failed checks are exactly those that begin as `expected` do.
    #[track_caller]
    pub fn fails(&self, expected: &[&str]) {
        let failed = self.with_verdict("fail");
        let matches =
            failed.len() == expected.len() && failed.iter().zip(expected).all(|(line, start)| line.starts_with(start));
        assert!(matches, "wanted {expected:#?}, got {failed:#?}");
    }

    /// Asserts that some check has this verdict and holds `text`.
    #[track_caller]
    pub fn has_check(&self, verdict: &str, text: &str) {
        let found = self.with_verdict(verdict);
        assert!(found.iter().any(|line| line.contains(text)), "wanted {verdict} {text:?}, got {found:#?}");
    }
}
