//! The hint for a missing module, which names what in the policy has it.

use sandboxrun_api::packages::normal_name;
use sandboxrun_api::{Hint, PolicySpec};

/// A hint, and the runtime or the package that it recommends.
type Advice = (Hint, Option<String>);

/// What programs print when a module is missing. The first two are followed by the module's name.
const SIGNS: [&str; 7] = [
    "No module named '",
    "Cannot find module '",
    "No module named",
    "ERR_MODULE_NOT_FOUND",
    "No matching distribution found",
    "Missing optional dependency",
    "externally-managed-environment",
];
/// Well-known modules whose package has another name.
const PACKAGES: [(&str, &str); 10] = [
    ("bs4", "beautifulsoup4"),
    ("cv2", "opencv-python-headless"),
    ("dateutil", "python-dateutil"),
    ("docx", "python-docx"),
    ("mpl-toolkits", "matplotlib"),
    ("pil", "pillow"),
    ("pptx", "python-pptx"),
    ("skimage", "scikit-image"),
    ("sklearn", "scikit-learn"),
    ("yaml", "pyyaml"),
];

pub fn hint(printed: &str, runtime: &str, policy: Option<&PolicySpec>) -> Option<Advice> {
    let (_, rest) = SIGNS.iter().find_map(|sign| printed.rsplit_once(sign))?;
    let module = normal_name(rest.split(['\'', '.']).next().unwrap_or_default());
    let found = policy.and_then(|policy| source(&module, runtime, policy));
    Some(found.unwrap_or((Hint::ModuleMissing, None)))
}

fn source(module: &str, runtime: &str, policy: &PolicySpec) -> Option<Advice> {
    // An entry of `installed` may go on with a version.
    let has_it = |entry: &str| {
        let name = normal_name(entry.split([' ', '=', '@', '>', '<', '~', '[']).next().unwrap_or_default());
        name == module || PACKAGES.contains(&(module, &name))
    };
    let own = policy.runtime(runtime)?;
    let in_runtime = |is_same_language: bool| {
        let mut others = policy.runtimes.iter().filter(|other| other.name != runtime);
        let found = others.find(|other| {
            (other.extension == own.extension) == is_same_language && other.installed.iter().any(|entry| has_it(entry))
        })?;
        Some((Hint::ModuleInRuntime, Some(found.name.clone())))
    };
    let in_catalogue = || {
        let mut catalogue = policy.packages.iter().flat_map(|packages| &packages.catalogue);
        let entry = catalogue.find(|entry| entry.is_for(own) && has_it(&entry.name))?;
        Some((Hint::ModuleInCatalogue, Some(entry.name.clone())))
    };
    // A shell's command may have started the interpreter, so a runtime of another language can be the one to use.
    in_runtime(true).or_else(in_catalogue).or_else(|| in_runtime(false))
}
