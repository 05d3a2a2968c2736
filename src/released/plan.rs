//! [`sandboxrun_api::plan`], with errors as text.

use sandboxrun_api::plan as current;
pub use sandboxrun_api::plan::{Ceilings, Money, Origin, Plan, Rate, Shape, script, ttl_seconds};
use sandboxrun_api::{RunSpec, SandboxPolicy};

use super::WithText;

pub fn plan(run: &RunSpec, policy: &SandboxPolicy) -> Result<Plan, String> {
    current::plan(run, policy).with_text()
}

pub mod content {
    use regex::bytes::Regex;
    use sandboxrun_api::Guardrail;

    use super::{RunSpec, WithText, current};

    pub fn bytes(text: Option<&str>, base64: Option<&str>, field: &str) -> Result<Option<Vec<u8>>, String> {
        current::content::bytes(text, base64, field).with_text()
    }

    pub fn code(run: &RunSpec) -> Result<Option<Vec<u8>>, String> {
        current::content::code(run).with_text()
    }

    pub fn compile(guardrail: &Guardrail) -> Result<Regex, String> {
        current::content::compile(guardrail).with_text()
    }

    pub fn vet(run: &RunSpec, guardrails: &[Guardrail]) -> Result<(), String> {
        current::content::vet(run, guardrails).with_text()
    }
}

pub mod egress {
    use sandboxrun_api::egress::Grant;
    use sandboxrun_api::{Network, PolicySpec};

    use super::{WithText, current};

    pub fn grant(policy: &PolicySpec, network: &Network) -> Result<Grant, String> {
        current::egress::grant(policy, network).with_text()
    }
}

pub mod packages {
    pub use sandboxrun_api::plan::packages::Wheel;
    use sandboxrun_api::{PolicySpec, Runtime};

    use super::{WithText, current};

    pub fn resolve(policy: &PolicySpec, runtime: &Runtime, names: &[String]) -> Result<Vec<Wheel>, String> {
        current::packages::resolve(policy, runtime, names).with_text()
    }
}
