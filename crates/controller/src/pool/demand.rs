//! How many warm pods each size needs, judged by the runs that have asked for it. This file does no I/O.

use std::collections::VecDeque;
use std::time::Duration;

use sandboxrun_api::plan::{PodTemplate, ResolvedLimits};
use sandboxrun_api::{Runtime, SandboxPolicy};
use tokio::time::Instant;

/// Limit: The images and sizes of one runtime that get warm pods on demand. Those that were asked for last do.
const MAX_SIZES: usize = 8;
/// Limit: The longest start of a pod that a pool makes up for.
const LONGEST_LEAD: Duration = Duration::from_mins(1);
/// The longest that a refill waits before it starts a pod.
const REFILL_DELAY: Duration = Duration::from_secs(2);

/// The sizes that runs have asked for. The one that was asked for least recently comes first.
#[derive(Default)]
pub struct Demand(Vec<Asked>);

struct Asked {
    template: PodTemplate,
    /// Many images serve one run only, so an image gets a pool when a second run brings it.
    gets_a_pool: bool,
    /// A moving average of the time that such a pod takes to start.
    start: Duration,
    /// The runs that came within the time that it takes to replace a pod.
    recent: VecDeque<Instant>,
    /// Earlier lengths of `recent`, each lower and later than the one before. The first is the highest that has not expired.
    peaks: VecDeque<(Instant, usize)>,
}

/// Whether both templates belong to one pool, under any revision of its policy.
fn is_same_pool(a: &PodTemplate, b: &PodTemplate) -> bool {
    let size =
        |template: &PodTemplate| (template.cpu_millis, template.memory_bytes, template.scratch_bytes, template.proxy);
    is_same_runtime(a, b) && size(a) == size(b) && own_image(a) == own_image(b) && a.kept_image == b.kept_image
}

fn own_image(template: &PodTemplate) -> Option<&str> {
    template.is_own_image.then_some(&template.runtime.image)
}

/// Returns the template that `asked` has under the runtime as it is now, or `None` if that no longer allows it.
fn as_of_now(asked: &PodTemplate, runtime: &Runtime, defaults: &PodTemplate) -> Option<PodTemplate> {
    let PodTemplate { cpu_millis, memory_bytes, scratch_bytes, proxy, .. } = *asked;
    let kept_image = asked.kept_image.clone();
    let sized = PodTemplate { cpu_millis, memory_bytes, scratch_bytes, proxy, kept_image, ..defaults.clone() };
    match own_image(asked) {
        Some(image) => {
            image.parse().ok().filter(|image| runtime.allows(image)).map(|image| sized.with_own_image(&image))
        }
        None => (!runtime.image.is_empty()).then_some(sized),
    }
}

fn is_same_runtime(a: &PodTemplate, b: &PodTemplate) -> bool {
    a.policy.uid == b.policy.uid && a.runtime.name == b.runtime.name
}

impl Demand {
    pub fn record_run(&mut self, template: &PodTemplate, now: Instant) {
        // Pods on a volume serve only that volume's runs, and are kept ready for those.
        let Some(most) = template.runtime.max_warm_pods.filter(|_| template.volume.is_none()) else { return };
        let known = self.0.iter().position(|asked| is_same_pool(&asked.template, template)).map(|at| self.0.remove(at));
        let known = known.map(|known| Asked { gets_a_pool: true, ..known });
        let mut asked = known.unwrap_or_else(|| Asked {
            template: template.clone(),
            gets_a_pool: !template.is_own_image,
            start: Duration::from_secs(2),
            recent: VecDeque::new(),
            peaks: VecDeque::new(),
        });

        asked.recent.retain(|at| now - *at < asked.start + REFILL_DELAY);
        asked.recent.push_back(now);
        asked.recent.drain(..asked.recent.len().saturating_sub(most as usize));
        asked.peaks.retain(|(_, peak)| *peak > asked.recent.len());
        asked.peaks.push_back((now, asked.recent.len()));

        let is_sibling = |other: &Asked| is_same_runtime(&other.template, template);
        if self.0.iter().filter(|other| is_sibling(other)).count() == MAX_SIZES {
            self.0.extract_if(.., |other| is_sibling(other)).next();
        }
        self.0.push(asked);
    }

    pub fn record_start(&mut self, template: &PodTemplate, took: Duration) {
        if let Some(asked) = self.0.iter_mut().find(|asked| is_same_pool(&asked.template, template)) {
            asked.start = (asked.start * 3 + took.min(LONGEST_LEAD)) / 4;
        }
    }

    /// Forgets the peaks that are older than their runtime's `warmIdleSeconds`.
    pub fn expire(&mut self, now: Instant) {
        self.0.retain_mut(|asked| {
            asked.peaks.retain(|(at, _)| now - *at < asked.template.runtime.warm_idle());
            !asked.peaks.is_empty()
        });
    }

    /// The template and the size of each pool of the policy.
    pub fn pools(&self, policy: &SandboxPolicy) -> Vec<(PodTemplate, u32)> {
        let mut pools = PodTemplate::pools(policy);
        let runtimes = if policy.spec.suspend { &[][..] } else { &policy.spec.runtimes };
        for runtime in runtimes {
            let defaults = PodTemplate::new(policy, runtime, &ResolvedLimits::defaults(&policy.spec.limits), false);

            // Each entry is a pool's index, and how many pods that pool needs.
            let mut needs = Vec::new();
            for asked in self.0.iter().rev().filter(|asked| is_same_runtime(&asked.template, &defaults)) {
                let Some(template) = as_of_now(&asked.template, runtime, &defaults).filter(|_| asked.gets_a_pool)
                else {
                    continue;
                };
                let known = pools.iter().position(|(other, _)| is_same_pool(other, &template));
                let index = known.unwrap_or(pools.len());
                if known.is_none() {
                    pools.push((template, 0));
                }
                if let Some((_, peak)) = asked.peaks.front() {
                    // The pool is two standard deviations above the peak, for runs that arrive independently.
                    needs.push((index, peak + (4 * peak).isqrt()));
                }
            }

            // The pods that the runtime may have above its minimum go one by one to the smallest pool that is short.
            for _ in runtime.warm_pods + runtime.warm_proxy_pods..runtime.max_warm_pods.unwrap_or(0) {
                let short = needs.iter().filter(|(index, needed)| (pools[*index].1 as usize) < *needed);
                let Some((index, _)) = short.min_by_key(|(index, _)| pools[*index].1) else { break };
                pools[*index].1 += 1;
            }
        }
        pools.retain(|(_, size)| *size > 0);
        pools
    }
}

#[cfg(test)]
mod tests {
    use sandboxrun_api::plan::plan;
    use sandboxrun_fixtures::{policy, run};
    use serde_json::json;

    use super::*;

    /// Each pool's MiB and size, `later` seconds after runs that each asked for some MiB at some second.
    fn pools(most: Option<u32>, runs: &[(u64, u64)], later: u64) -> Vec<(u64, u32)> {
        let mut policy: SandboxPolicy = policy(&json!({"limits": {"default": {"memory": "512Mi"}}}));
        policy.spec.runtimes[0].warm_pods = 1;
        policy.spec.runtimes[0].max_warm_pods = most;
        let mut demand = Demand::default();
        let began = Instant::now();
        for (mib, second) in runs {
            let template = plan(&run(&json!({"limits": {"memory": format!("{mib}Mi")}})), &policy).unwrap().template;
            demand.record_run(&template, began + Duration::from_secs(*second));
        }
        demand.expire(began + Duration::from_secs(later));
        demand.pools(&policy).iter().map(|(template, size)| (template.memory_bytes >> 20, *size)).collect()
    }

    #[test]
    fn a_pool_follows_its_peak_and_shrinks_to_its_minimum() {
        let runs = [[(512, 0); 9].as_slice(), &[(512, 100), (512, 110), (256, 110)]].concat();
        assert_eq!(pools(Some(99), &runs, 110), [(512, 15), (256, 3)]);
        assert_eq!(pools(Some(99), &runs, 121), [(512, 3), (256, 3)]);
        assert_eq!(pools(Some(99), &runs, 230), [(512, 1)]);
        assert_eq!(pools(None, &runs, 110), [(512, 1)]);
    }

    #[test]
    fn each_network_profile_that_is_asked_for_has_its_own_pool() {
        let mut policy: SandboxPolicy = policy(&json!({}));
        policy.spec.runtimes[0].warm_pods = 1;
        policy.spec.runtimes[0].max_warm_pods = Some(99);
        let mut demand = Demand::default();
        let closed = plan(&run(&json!({})), &policy).unwrap().template;
        demand.record_run(&PodTemplate { proxy: true, ..closed }, Instant::now());
        let pools: Vec<_> = demand.pools(&policy).iter().map(|(template, size)| (template.proxy, *size)).collect();
        assert_eq!(pools, [(false, 1), (true, 3)]);
    }

    #[test]
    fn an_image_has_a_pool_from_its_second_run_for_as_long_as_it_is_allowed() {
        let mut policy: SandboxPolicy = policy(&json!({}));
        policy.spec.runtimes[0].max_warm_pods = Some(4);
        policy.spec.runtimes[0].allowed_images = vec!["r.test/".into()];
        let mut demand = Demand::default();
        for image in ["r.test/twice", "r.test/once", "r.test/twice"] {
            demand.record_run(&plan(&run(&json!({"image": image})), &policy).unwrap().template, Instant::now());
        }

        let pools = demand.pools(&policy);
        let pools: Vec<_> = pools.iter().map(|(template, size)| (own_image(template), *size)).collect();
        assert_eq!(pools, [(Some("r.test/twice"), 4)]);
        policy.spec.runtimes[0].allowed_images.clear();
        assert!(demand.pools(&policy).is_empty());
    }

    #[test]
    fn the_sizes_share_the_maximum_evenly_and_only_the_latest_count() {
        let runs = [[(512, 0); 9], [(256, 0); 9]].concat();
        assert_eq!(pools(Some(6), &runs, 0), [(512, 3), (256, 3)]);
        let many: Vec<_> = (200..300).map(|mib| (mib, 0)).collect();
        let sizes: Vec<_> = pools(Some(99), &many, 0).iter().map(|(mib, _)| *mib).collect();
        assert_eq!(sizes, [512, 299, 298, 297, 296, 295, 294, 293, 292]);
    }
}
