//! The Python, processor and C library that a catalogue is for, and which wheels suit them.

use std::fmt;

/// The defaults are those of this project's images.
#[derive(clap::Args)]
pub struct Platform {
    /// The runtime's version of CPython.
    #[arg(long, default_value = "3.13", value_parser = |text: &str| minor_version(text, "3", "3.13"))]
    pub python: u32,
    /// The nodes' processor.
    #[arg(long, default_value = "x86_64", value_parser = ["x86_64", "aarch64"])]
    pub arch: String,
    /// The image's version of glibc.
    #[arg(long, default_value = "2.41", value_parser = |text: &str| minor_version(text, "2", "2.41"))]
    pub glibc: u32,
}

/// Returns the minor version in a text such as `3.13`.
fn minor_version(text: &str, major: &str, example: &str) -> anyhow::Result<u32> {
    let minor = text.split_once('.').filter(|(first, _)| *first == major).and_then(|(_, minor)| minor.parse().ok());
    minor.ok_or_else(|| anyhow::anyhow!("write a version like {example}"))
}

impl Platform {
    /// Returns `None` if the wheel does not suit this platform. The more closely it matches, the higher its rank.
    pub fn rank(&self, filename: &str) -> Option<(u32, u32)> {
        let mut tags = filename.strip_suffix(".whl")?.rsplit('-');
        let systems = tags.next()?;
        let abis = tags.next()?;
        let pythons = tags.next()?;

        let pairs = pythons.split('.').flat_map(|python| abis.split('.').map(move |abi| (python, abi)));
        let python = pairs.filter_map(|(python, abi)| self.rank_python(python, abi)).max()?;
        let system = systems.split('.').filter_map(|system| self.rank_system(system)).max()?;
        Some((python, system))
    }

    fn rank_python(&self, python: &str, abi: &str) -> Option<u32> {
        let exact = format!("cp3{}", self.python);
        let since = |prefix| {
            python.strip_prefix(prefix).and_then(|minor| minor.parse().ok()).is_some_and(|minor| self.python >= minor)
        };
        match abi {
            "none" => (python == "py3" || python == exact || since("py3")).then_some(0),
            "abi3" => since("cp3").then_some(1),
            _ => (python == exact && abi == exact).then_some(2),
        }
    }

    fn rank_system(&self, system: &str) -> Option<u32> {
        if system == "any" {
            return Some(0);
        }
        let glibc = match system.strip_suffix(&self.arch)? {
            // Such a wheel was built on the publisher's own system, as those on a private mirror can be.
            "linux_" => 1,
            "manylinux1_" => 5,
            "manylinux2010_" => 12,
            "manylinux2014_" => 17,
            other => other.strip_prefix("manylinux_2_")?.strip_suffix('_')?.parse().ok()?,
        };
        (glibc <= self.glibc).then_some(glibc)
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Python 3.{} on {} with glibc 2.{}", self.python, self.arch, self.glibc)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_closest_wheel_that_suits_ranks_highest() {
        let platform = Platform { python: 13, arch: "x86_64".into(), glibc: 41 };
        let rank = |tags| platform.rank(&format!("a-1-{tags}.whl"));
        let rising = [
            "py2.py3-none-any",
            "py3-none-manylinux1_x86_64",
            "cp39-abi3-manylinux_2_34_x86_64",
            "cp313-cp313-manylinux2014_x86_64.manylinux_2_17_x86_64",
            "cp313-cp313-manylinux_2_28_x86_64",
        ];
        assert!(rising.map(|tags| rank(tags).unwrap()).is_sorted_by(|a, b| a < b));
        for tags in [
            "py2-none-any",
            "cp312-cp312-manylinux_2_28_x86_64",
            "cp314-abi3-manylinux_2_28_x86_64",
            "cp313-cp313t-manylinux_2_28_x86_64",
            "cp313-cp313-manylinux_2_42_x86_64",
            "cp313-cp313-musllinux_1_2_x86_64",
            "cp313-cp313-macosx_11_0_x86_64",
            "cp313-cp313-manylinux_2_28_aarch64",
        ] {
            assert_eq!(rank(tags), None, "{tags}");
        }
    }
}
