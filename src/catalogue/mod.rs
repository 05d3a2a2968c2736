//! `sandboxrun catalogue`: a policy's `packages`, from a uv.lock. Of Python's lock files, only that one always has both
//! the hashes and which package needs which.

mod hashes;
mod lock;
mod marker;
mod platform;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use hashes::Hashes;
use sandboxrun_api::packages::{MIRROR, Packages};
use tokio::io::AsyncReadExt;

/// Limit: A lock file that `sandboxrun catalogue` reads.
const MAX_LOCK_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The lock file, as `uv lock` writes it.
    #[arg(default_value = "uv.lock")]
    lock: PathBuf,
    /// The index that the controller fetches from. Default: the one in the lock file.
    #[arg(long, value_name = "URL")]
    mirror: Option<String>,
    /// A requirements file whose hashes every wheel must have. Default: those of a requirements.txt beside the lock file,
    /// for the packages that it pins.
    #[arg(long, value_name = "FILE")]
    hashes: Option<PathBuf>,
    /// Limits the entries to this runtime of the policy. May be repeated.
    #[arg(long = "runtime", value_name = "NAME")]
    runtimes: Vec<String>,
    #[command(flatten)]
    platform: platform::Platform,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let beside = Some(args.lock.with_file_name("requirements.txt")).filter(|path| path.is_file());
    let hashes = match args.hashes.as_ref().or(beside.as_ref()) {
        Some(path) => Hashes::parse(&read(path).await?, args.hashes.is_some()),
        None => Hashes::default(),
    };

    let lock = read(&args.lock).await?;
    let packages = packages(&lock, &hashes, &args).with_context(|| args.lock.display().to_string())?;

    let yaml = serde_saphyr::to_string(&std::collections::BTreeMap::from([("packages", packages)]))?;
    Ok(std::io::stdout().write_all(yaml.as_bytes())?)
}

async fn read(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    let read = async { tokio::fs::File::open(path).await?.take(MAX_LOCK_BYTES + 1).read_to_end(&mut bytes).await };
    let size = read.await.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(size as u64 <= MAX_LOCK_BYTES, "{} is above 64 MiB, so it is no lock file", path.display());

    let text = sandboxrun_api::text::decode(&bytes);
    Ok(text.with_context(|| format!("{} is not text; save it as UTF-8", path.display()))?.into_owned())
}

fn packages(text: &str, hashes: &Hashes, args: &Args) -> anyhow::Result<Packages> {
    let (mut catalogue, mut indexes) = lock::LockFile::parse(text)?.catalogue(&args.platform, hashes)?;
    for entry in &mut catalogue {
        entry.runtimes.clone_from(&args.runtimes);
    }

    let only_index = if indexes.len() == 1 { indexes.pop_first() } else { None };
    let mirror = args
        .mirror
        .clone()
        .or(only_index)
        .context("it uses several indexes; give --mirror one that has every package")?;
    ensure!(
        mirror.len() <= 255 && regex::Regex::new(MIRROR)?.is_match(&mirror),
        "the mirror must be an http or https URL with no user name or query; give one with --mirror"
    );
    Ok(Packages { mirror, catalogue, secret_name: None })
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    const LOCK: &str = r#"
version = 1

[[package]]
name = "project"
source = { virtual = "." }
dependencies = [
    { name = "top", extra = ["more"] },
    { name = "forked", version = "1.0", marker = "python_full_version < '3.12'" },
    { name = "forked", version = "2.0", marker = "python_full_version >= '3.12'" },
]

[[package]]
name = "top"
version = "1.0"
source = { registry = "https://mirror.test/simple" }
dependencies = [{ name = "windows", marker = "sys_platform == 'win32'" }]
wheels = [{ url = "https://files.test/top-1.0%2Bcpu-py3-none-any.whl", hash = "sha256:HASH" }]
[package.optional-dependencies]
more = [{ name = "native" }]
unused = [{ name = "windows" }]

[[package]]
name = "native"
version = "3.1"
source = { registry = "https://mirror.test/simple" }
wheels = [
    { url = "https://files.test/native-3.1-cp313-cp313-manylinux_2_28_aarch64.whl", hash = "sha256:HASH" },
    { url = "https://files.test/native-3.1-cp313-cp313-manylinux_2_28_x86_64.whl", hash = "sha256:HASH" },
]

[[package]]
name = "forked"
version = "1.0"
source = { registry = "https://mirror.test/simple" }

[[package]]
name = "forked"
version = "2.0"
source = { registry = "https://mirror.test/simple" }
wheels = [{ url = "https://files.test/forked-2.0-py3-none-any.whl", hash = "sha256:HASH" }]
"#;

    #[derive(Parser)]
    struct Cli {
        #[command(flatten)]
        args: Args,
    }

    fn make(lock: &str, flags: &str) -> Result<Packages, String> {
        make_pinned(lock, flags, &Hashes::default())
    }

    fn make_pinned(lock: &str, flags: &str, hashes: &Hashes) -> Result<Packages, String> {
        let cli =
            Cli::try_parse_from(format!("catalogue {flags}").split_whitespace()).map_err(|error| error.to_string())?;
        packages(&lock.replace("HASH", &"a".repeat(64)), hashes, &cli.args).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn the_catalogue_has_what_the_platform_needs_and_no_more() {
        let made = make(LOCK, "--runtime python").unwrap();
        let entries: Vec<_> =
            made.catalogue.iter().map(|entry| format!("{} {:?}", entry.wheel, entry.dependencies)).collect();
        assert_eq!(
            entries,
            [
                "forked-2.0-py3-none-any.whl []",
                "native-3.1-cp313-cp313-manylinux_2_28_x86_64.whl []",
                "top-1.0+cpu-py3-none-any.whl [\"native\"]"
            ]
        );
        assert_eq!((&*made.mirror, &*made.catalogue[0].runtimes[0]), ("https://mirror.test/simple", "python"));
        assert_eq!(make(&LOCK.trim().replace('\n', "\r\n"), "--runtime python"), Ok(made));
        assert!(make(LOCK, "--arch aarch64").unwrap().catalogue[1].wheel.contains("aarch64"));
    }

    #[tokio::test]
    async fn a_file_is_read_without_its_byte_order_mark() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("\u{feff}{LOCK}")).unwrap();
        assert_eq!(read(file.path()).await.unwrap(), LOCK);
    }

    #[test]
    fn a_wheel_must_have_the_hash_that_the_requirements_file_pins() {
        let with = |digit: &str, is_complete| {
            let hashes = Hashes::parse(&format!("top==1.0 --hash=sha256:{}", digit.repeat(64)), is_complete);
            make_pinned(&format!("requires-python = '>=3.13.2'{LOCK}"), "", &hashes).err().unwrap_or_default()
        };
        assert_eq!(with("a", false), "");
        assert!(with("b", false).starts_with("package top: its wheel on the index does not have a hash"));
        assert!(with("a", true).starts_with("package native: the requirements file has no hash for version 3.1"));
    }

    #[test]
    fn each_failure_names_the_package_or_the_remedy() {
        for (lock, flags, expected) in [
            (LOCK.to_owned(), "--python 3.11", "package native: it has no wheel for Python 3.11"),
            (
                format!("requires-python = '>=3.14'{LOCK}"),
                "",
                "made for Python >=3.14, and the catalogue is for Python 3.13",
            ),
            (LOCK.to_owned(), "--glibc 2.17", "package native: it has no wheel"),
            (LOCK.to_owned(), "--python 3", "like 3.13"),
            (LOCK.to_owned(), "--mirror https://me:secret@mirror.test", "no user name"),
            (LOCK.replace("sha256:", "md5:"), "", "package top: it is not pinned by a SHA-256"),
            (LOCK.replacen("registry", "git", 1), "", "package top: it does not come from an index"),
            (LOCK.replacen("mirror.test", "other.test", 1), "", "several indexes"),
            (LOCK.replace("version = 1\n", "version = 2\n"), "", "version 2"),
            ("requests==2.32.0".into(), "", "uv add -r requirements.txt"),
        ] {
            let message = make(&lock, flags).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }
}
