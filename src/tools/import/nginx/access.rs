//! Who may reach a location. A rule that Tidegate cannot apply closes the location to everyone.

use super::Obstacle;
use super::real_ip::{RealIp, is_network};
use super::scope::Scope;
use super::syntax::Directive;

/// The name prefixes of directives that may refuse a request.
const GUARDS: [&str; 17] = [
    "auth_",
    "access_by_lua",
    "rewrite_by_lua",
    "server_rewrite_by_lua",
    "js_access",
    "secure_link",
    "modsecurity",
    "ssl_verify_client",
    "app_protect_enable",
    "SecRulesEnabled",
    "shib_request",
    "ssl_reject_handshake",
    "ssl_client_hello_by_lua",
    "coraza",
    "waf",
    "testcookie",
    "include",
];
/// The guards that become a route's `auth`.
pub const CREDENTIALS: [&str; 2] = ["auth_basic", "auth_request"];
/// These only tune another directive, which may be off.
const SETTINGS: [&str; 4] = ["auth_basic_", "auth_request_", "auth_jwt_", "auth_delay"];

/// Consecutive `allow` lines or `deny` lines. `None` stands for `all`.
pub struct Verdict {
    pub clients: Option<Vec<String>>,
    pub is_allowed: bool,
}

fn is_guard(name: &str) -> bool {
    GUARDS.iter().any(|start| name.starts_with(start)) && !SETTINGS.iter().any(|start| name.starts_with(start))
}

/// Whether anything in `directive` may keep a request out.
pub fn restricts(directive: &Directive) -> bool {
    is_guard(&directive.name)
        || matches!(&*directive.name, "deny" | "internal" | "return" | "rewrite")
        || directive.block.iter().any(restricts)
}

/// An `include` that could not be read may have held any rule.
pub fn check_readable<'a>(scope: &Scope<'a>) -> Result<(), Obstacle<'a>> {
    scope.one("include").map_or(Ok(()), |include| Err(cannot_apply(include)))
}

/// Fails if `scope` has a guard that Tidegate has no equivalent of.
pub fn check_guards<'a>(scope: &Scope<'a>) -> Result<(), Obstacle<'a>> {
    let names = scope.names().filter(|name| is_guard(name) && !CREDENTIALS.contains(name));
    let lost = names.filter_map(|name| scope.one(name)).find(|guard| guard.arg(0) != "off");
    lost.map_or(Ok(()), |guard| Err(cannot_apply(guard)))
}

pub fn cannot_apply(rule: &Directive) -> Obstacle<'_> {
    Obstacle::guard(rule, "this rule cannot be applied")
}

/// The checkpoint that has rules of these names. It fails if two have different ones, since a route has only one set.
pub fn the_one_with<'s, 'a>(
    checkpoints: &'s [Scope<'a>],
    names: &[&str],
) -> Result<Option<&'s Scope<'a>>, Obstacle<'a>> {
    let rules_of = |scope: &Scope<'a>| active_rules(scope, names);
    let mut guarded = checkpoints.iter().filter(|scope| !rules_of(scope).is_empty());
    let Some(first) = guarded.next() else { return Ok(None) };
    let differs =
        |other: &&Scope<'a>| rules_of(other) != rules_of(first) || other.one("satisfy") != first.one("satisfy");
    match guarded.find(differs) {
        Some(other) => {
            Err(Obstacle::guard(rules_of(other)[0], "the request has met other rules in an earlier location"))
        }
        None => Ok(Some(first)),
    }
}

fn active_rules<'a>(scope: &Scope<'a>, names: &[&str]) -> Vec<&'a Directive> {
    names.iter().flat_map(|name| scope.all(name)).copied().filter(|rule| rule.arg(0) != "off").collect()
}

/// The `allow` and `deny` rules in order, up to the first for `all`. `is_either` says that an allowed address needs no
/// credentials; one that no rule names then does.
pub fn by_address<'a>(
    checkpoints: &[Scope<'a>],
    real_ip: &RealIp,
    is_either: bool,
) -> Result<Vec<Verdict>, Obstacle<'a>> {
    let (mut verdicts, mut is_rest_allowed) = (Vec::<Verdict>::new(), !is_either);
    let Some(scope) = the_one_with(checkpoints, &["allow"])? else {
        return Ok(vec![Verdict { clients: None, is_allowed: is_rest_allowed }]);
    };
    // An address and credentials can stand in for each other only in the location that has both rules.
    let stands_alone = |other: &Scope<'a>| other.has_any(&["allow"]) == active_rules(other, &CREDENTIALS).is_empty();
    if is_either && checkpoints.iter().any(stands_alone) {
        return Err(cannot_apply(scope.all("allow")[0]));
    }
    for rule in scope.all("allow").iter().filter(|rule| rule.arg(0) != "unix:") {
        let (network, is_allowed) = (rule.arg(0).to_owned(), rule.name == "allow");
        if network == "all" {
            is_rest_allowed = is_allowed;
            break;
        }
        if !real_ip.holds_in(scope) || !is_network(&network) {
            return Err(cannot_apply(rule));
        }
        match verdicts.last_mut().filter(|run| run.is_allowed == is_allowed) {
            Some(run) => run.clients.get_or_insert_default().push(network),
            None => verdicts.push(Verdict { clients: Some(vec![network]), is_allowed }),
        }
    }
    verdicts.pop_if(|run| run.is_allowed == is_rest_allowed);
    verdicts.push(Verdict { clients: None, is_allowed: is_rest_allowed });
    Ok(verdicts)
}
