//! Joins sibling names into `*.parent`, where all that lies under the parent has one owner.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use ledger_core::policy::{Rule, Subject};

use super::draft::Evidence;

const SIBLINGS_MIN: u64 = 2;

/// Anyone can rent a name somewhere below these, although the public suffix list has them only in part, or not at all.
#[rustfmt::skip]
const SHARED_DOMAINS: &[&str] = &[
    "akamaihd.net", "aliyuncs.com", "amazonaws.com", "amazonaws.com.cn", "api.aws", "atlassian.net", "auth0.com",
    "azure.com", "azure.net", "azurecr.io", "b-cdn.net", "backblazeb2.com", "box.com", "cloudflarestorage.com",
    "digitaloceanspaces.com", "dropboxusercontent.com", "fastly.net", "force.com", "googleusercontent.com", "jfrog.io",
    "linodeobjects.com", "loca.lt", "medium.com", "myqcloud.com", "nip.io", "okta.com", "on.aws", "oraclecloud.com",
    "pipedream.net", "salesforce.com", "sentry.io", "sharepoint.com", "slack.com", "snowflakecomputing.com", "sslip.io",
    "substack.com", "tumblr.com", "wasabisys.com", "windows.net", "wordpress.com", "zendesk.com",
];

/// No wildcard is made that would cover one of the `denied`, or a name that did not resolve. A name that was only
/// looked up keeps its own rule, so that the reviewer sees its labels.
pub fn join<'a>(
    rules: BTreeMap<Rule, Evidence>,
    denied: impl Iterator<Item = &'a str>,
) -> BTreeMap<Rule, Evidence> {
    let unresolved = rules.iter().filter(|(_, evidence)| evidence.unresolved);
    let mut barred: HashSet<String> = denied.flat_map(domains_above).collect();
    unresolved.for_each(|(rule, _)| barred.extend(domains_above(&rule.to_string())));
    let wildcard = |(rule, evidence): (&Rule, &Evidence)| {
        let Subject::Host(host) = &rule.subject else { return None };
        let parent =
            parent_with_one_owner(host).filter(|parent| evidence.flows > 0 && !barred.contains(*parent))?;
        Some(Rule { subject: Subject::Subdomains(parent.to_owned()), port: rule.port })
    };
    let mut siblings = HashMap::<Rule, u64>::default();
    rules.iter().filter_map(wildcard).for_each(|wide| *siblings.entry(wide).or_default() += 1);

    let mut joined = BTreeMap::<Rule, Evidence>::new();
    for (rule, evidence) in rules {
        match wildcard((&rule, &evidence)).filter(|wide| siblings[wide] >= SIBLINGS_MIN) {
            Some(wide) => joined.entry(wide).or_default().add(Evidence { names: 1, ..evidence }),
            None => joined.entry(rule).or_default().add(evidence),
        }
    }
    joined
}

/// `b.c` and `c`, of `a.b.c:443`.
fn domains_above(rule: &str) -> impl Iterator<Item = String> {
    let name = rule.split(':').next().unwrap_or(rule);
    name.match_indices('.').map(|(dot, _)| name[dot + 1..].to_owned())
}

fn parent_with_one_owner(host: &str) -> Option<&str> {
    let (_, parent) = host.split_once('.')?;
    let registered = psl::domain_str(host)?;
    let is_shared = SHARED_DOMAINS
        .iter()
        .any(|shared| parent.strip_suffix(shared).is_some_and(|rest| rest.is_empty() || rest.ends_with('.')));
    (parent.len() >= registered.len() && !is_shared).then_some(parent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parent_has_one_owner() {
        for (host, parent) in [
            ("api.example.com", Some("example.com")),
            ("a.cdn.example.co.uk", Some("cdn.example.co.uk")),
            ("docs.team.github.io", Some("team.github.io")),
            ("db.office.internal", Some("office.internal")),
            ("api.mywindows.net", Some("mywindows.net")),
            ("localhost", None),
            ("db.internal", None),
            ("example.com", None),
            ("example.co.uk", None),
            ("team.github.io", None),
            ("d1.cloudfront.net", None),
            ("storage.googleapis.com", None),
            ("bucket.s3.amazonaws.com", None),
            ("sts.us-east-1.amazonaws.com", None),
            ("login.windows.net", None),
            ("team.slack.com", None),
        ] {
            assert_eq!(parent_with_one_owner(host), parent, "{host}");
        }
    }
}
