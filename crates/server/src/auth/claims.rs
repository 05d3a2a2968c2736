//! Which service account an OIDC token's claims map to.

use serde::Deserialize;
use serde_json::Value;

use crate::identity::Account;

/// OAuth defines `scope` as words with spaces between them. Entra ID calls it `scp`.
const SCOPE_CLAIMS: [&str; 2] = ["scope", "scp"];

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Mapping {
    /// This is the name of a claim, or a JSON pointer.
    pub claim: String,
    value: String,
    /// Other claims are not split unasked, since a user who may choose a name could put any word in it.
    #[serde(default)]
    space_separated: bool,
    #[serde(flatten)]
    pub account: Account,
}

impl Mapping {
    pub fn matches(&self, claims: &Value) -> bool {
        let name = self.claim.strip_prefix('/').unwrap_or(&self.claim);
        let is_split = self.space_separated || SCOPE_CLAIMS.contains(&name);
        match claims.get(&self.claim).or_else(|| claims.pointer(&self.claim)) {
            Some(Value::Array(values)) => values.iter().any(|value| *value == *self.value),
            Some(Value::String(text)) => {
                *text == self.value || (is_split && text.split(' ').any(|word| !word.is_empty() && word == self.value))
            }
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn matches(claim: &str, value: &str, space_separated: bool, claims: &Value) -> bool {
        let account = Account { namespace: "team".into(), service_account: "agent".into() };
        Mapping { claim: claim.into(), value: value.into(), space_separated, account }.matches(claims)
    }

    #[test]
    fn a_claim_is_found_by_its_name_or_by_a_pointer() {
        let claims = json!({"realm_access": {"roles": ["a", "b"]}, "https://x.test/roles": ["c"], "/odd": "d"});
        assert!(matches("/realm_access/roles", "b", false, &claims));
        assert!(matches("https://x.test/roles", "c", false, &claims));
        assert!(matches("/https:~1~1x.test~1roles", "c", false, &claims));
        assert!(matches("/odd", "d", false, &claims));
        assert!(!matches("/realm_access/roles", "c", false, &claims));
        assert!(!matches("/realm_access", "roles", false, &claims));
        assert!(!matches("", "", false, &claims));
    }

    #[test]
    fn only_scopes_are_split_unless_the_mapping_asks_for_it() {
        let claims = json!({"scope": "a  run", "scp": "run b", "name": "Ann run", "groups": ["not run"]});
        for claim in ["scope", "scp", "/scope"] {
            assert!(matches(claim, "run", false, &claims));
            assert!(!matches(claim, "ru", false, &claims));
            assert!(!matches(claim, "", false, &claims));
        }
        assert!(!matches("name", "run", false, &claims));
        assert!(matches("name", "Ann run", false, &claims));
        assert!(matches("name", "run", true, &claims));
        assert!(!matches("groups", "run", true, &claims));
    }

    proptest! {
        #![proptest_config(sandboxrun_fixtures::seeded())]

        #[test]
        fn a_pointer_finds_a_nested_claim_of_any_name(outer in "[a/~01]{1,6}", inner in "[a/~01]{1,6}") {
            let escaped = |name: &str| name.replace('~', "~0").replace('/', "~1");
            let pointer = format!("/{}/{}", escaped(&outer), escaped(&inner));
            let claims = json!({&outer: {&inner: ["yes"]}});
            prop_assert!(matches(&pointer, "yes", false, &claims));
            prop_assert!(!matches(&pointer, "no", false, &claims));
        }
    }
}
