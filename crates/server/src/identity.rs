//! Who a caller is, and the service account that it acts as.

use std::str::FromStr;

use sandboxrun_api::is_name;
use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    pub namespace: String,
    pub service_account: String,
}

impl FromStr for Account {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('/').filter(|(namespace, name)| is_name(namespace) && is_name(name));
        let (namespace, name) = parts.ok_or("write it as NAMESPACE/NAME")?;
        Ok(Self { namespace: namespace.into(), service_account: name.into() })
    }
}

impl Account {
    pub fn user(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.service_account)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    /// The id is `key:ID`, `oidc:ISSUER#SUBJECT` or the service account's user name, and is printable ASCII.
    pub id: String,
    pub account: Account,
}
