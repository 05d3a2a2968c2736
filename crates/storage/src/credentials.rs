//! Chooses the credentials that a bucket is opened with.

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};

use crate::error::Error;

/// Only these keys are read from a policy's Secret. Others would let it name a file or a URL to take credentials from.
pub const SECRET_KEYS: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];

/// Each way to get credentials needs both of its variables. The first way that has them is used.
const SETS: [[(&str, AmazonS3ConfigKey); 2]; 3] = [
    [
        ("AWS_ACCESS_KEY_ID", AmazonS3ConfigKey::AccessKeyId),
        ("AWS_SECRET_ACCESS_KEY", AmazonS3ConfigKey::SecretAccessKey),
    ],
    [
        ("AWS_ROLE_ARN", AmazonS3ConfigKey::RoleArn),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", AmazonS3ConfigKey::WebIdentityTokenFile),
    ],
    [
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", AmazonS3ConfigKey::ContainerCredentialsFullUri),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", AmazonS3ConfigKey::ContainerAuthorizationTokenFile),
    ],
];

/// Given no credentials, object_store would ask the cloud's metadata service for the node's own. So one whole set
/// must be present.
pub fn with_credentials(
    builder: AmazonS3Builder,
    lookup: impl Fn(&str) -> Option<String>,
) -> Result<AmazonS3Builder, Error> {
    // A value read from a file often ends in a newline. One that is not printable cannot go in a header.
    let value = |name| {
        let value = lookup(name)?.trim().to_owned();
        (!value.is_empty() && !value.contains(char::is_control)).then_some(value)
    };

    for [(first_name, first_key), (second_name, second_key)] in SETS {
        let Some(first) = value(first_name) else { continue };
        let Some(second) = value(second_name) else { continue };

        let mut builder = builder.with_config(first_key, first).with_config(second_key, second);
        if let Some(url) = value("AWS_ENDPOINT_URL_STS") {
            builder = builder.with_config(AmazonS3ConfigKey::StsEndpoint, url);
        }
        if let Some(token) = value("AWS_SESSION_TOKEN") {
            builder = builder.with_token(token);
        }
        return Ok(builder);
    }
    Err(Error::NoCredentials)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_a_whole_set_of_credentials_nothing_is_opened() {
        let given = |names: &[&str]| {
            with_credentials(AmazonS3Builder::new(), |name| names.contains(&name).then(|| "value\n".to_owned()))
        };
        for partial in [&[][..], &["AWS_ACCESS_KEY_ID"], &["AWS_ROLE_ARN", "AWS_SECRET_ACCESS_KEY"]] {
            assert_eq!(given(partial).unwrap_err(), Error::NoCredentials, "{partial:?}");
        }
        let builder = given(&["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]).unwrap();
        assert_eq!(builder.get_config_value(&AmazonS3ConfigKey::AccessKeyId).unwrap(), "value");
    }
}
