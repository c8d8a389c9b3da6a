//! Who may reach a location. A rule that Tidegate cannot apply closes the location to everyone.

use super::real_ip::is_network;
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

/// Finds an `if` that may block a request, or an `include` that could not be read. Both take effect before a `return`.
pub fn lost_condition<'a>(scope: &Scope<'a>) -> Option<&'a Directive> {
    let turns_away = |condition: &Directive| {
        // An `if` that only answers CORS preflights is not an access rule.
        let is_preflight = condition.args.concat().replace(['(', ')'], "") == "$request_method=OPTIONS";
        let is_harmless = |inner: &Directive| is_preflight && inner.name == "return" && inner.arg(0).starts_with('2');
        condition.block.iter().any(|inner| (restricts(inner) && !is_harmless(inner)) || inner.name.ends_with("_pass"))
    };
    let (refusing, others): (Vec<&Directive>, Vec<_>) =
        scope.of_server("if").iter().chain(scope.own("if")).partition(|condition| turns_away(condition));
    for condition in &others {
        condition.is_handled.set(false);
    }
    for condition in &refusing {
        condition.handle_whole();
    }
    refusing.first().copied().or_else(|| scope.one("include"))
}

pub fn lost_guard<'a>(scope: &Scope<'a>) -> Option<&'a Directive> {
    scope.names().filter(|name| is_guard(name)).filter_map(|name| scope.one(name)).find(|guard| guard.arg(0) != "off")
}

/// The `allow` and `deny` rules in order, up to the first for `all`. `Err` is a rule that cannot be imported.
pub fn by_address<'a>(scope: &Scope<'a>, knows_address: bool) -> Result<Vec<Verdict>, &'a Directive> {
    let (mut verdicts, mut is_rest_allowed) = (Vec::<Verdict>::new(), true);
    for rule in scope.all("allow").iter().filter(|rule| rule.arg(0) != "unix:") {
        let (network, is_allowed) = (rule.arg(0).to_owned(), rule.name == "allow");
        if network == "all" {
            is_rest_allowed = is_allowed;
            break;
        }
        if !knows_address || !is_network(&network) {
            return Err(rule);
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
