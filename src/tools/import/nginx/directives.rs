//! What becomes of the directives that no route or upstream is made from. Every directive of nginx's proxy module is
//! either in a table here or is read where it applies.

use super::notes::Notes;
use super::scope::Scope;
use super::syntax::Directive;

/// These tune nginx itself, or hold data for other directives. A name that ends in `*` stands for all that start so.
const HARMLESS: &str = "
    user pid daemon master_process worker_* events load_module env pcre_jit lock_file timer_resolution thread_pool
    error_log log_format log_not_found log_subrequest rewrite_log open_log_file_cache uninitialized_variable_warn
    limit_req_log_level limit_conn_log_level sendfile* tcp_nopush tcp_nodelay aio* directio* output_buffers
    postpone_output read_ahead open_file_cache* types types_hash_* server_names_hash_* map_hash_* variables_hash_*
    client_body_buffer_size client_body_temp_path client_body_in_* client_header_buffer_size
    connection_pool_size request_pool_size keepalive* lingering_* reset_timedout_connection chunked_transfer_encoding
    server_tokens default_type resolver_timeout zone http2* ssl_session_* ssl_buffer_size ssl_dhparam ssl_ecdh_curve
    ssl_prefer_server_ciphers ssl_early_data ssl_stapling_* ssl_trusted_certificate gzip_* map geo upstream
    limit_req_zone limit_conn_zone absolute_redirect port_in_redirect server_name_in_redirect
    proxy_buffer_size proxy_buffers proxy_busy_buffers_size proxy_headers_hash_* proxy_max_temp_file_size proxy_temp_*
    proxy_send_lowat proxy_socket_keepalive proxy_cache_path proxy_cache_lock* proxy_cache_convert_head
    proxy_cache_max_range_offset proxy_cache_revalidate proxy_cache_min_uses proxy_cache_background_update
    proxy_store_access proxy_ssl_session_reuse proxy_ssl_server_name proxy_ssl_certificate_cache proxy_ssl_key_log";

/// These matter only in a location that serves files or is not HTTP, and such a location has a warning of its own.
const OF_CLOSED_LOCATIONS: &str = "root alias index autoindex* etag fastcgi_* uwsgi_* scgi_*";

/// These are read wherever they have an effect.
const CARRIED_OVER: &str = "
    set rewrite return break add_header expires gzip client_max_body_size satisfy underscores_in_headers
    auth_basic_user_file auth_request_set limit_req_status limit_conn_status limit_req_dry_run limit_conn_dry_run
    ssl ssl_certificate ssl_certificate_key
    proxy_pass proxy_set_header proxy_hide_header proxy_pass_header proxy_pass_request_* proxy_method proxy_redirect
    proxy_cookie_* proxy_connect_timeout proxy_read_timeout proxy_next_upstream* proxy_request_buffering
    proxy_buffering proxy_http_version proxy_cache proxy_cache_valid proxy_cache_key proxy_cache_bypass proxy_no_cache
    proxy_ssl_certificate proxy_ssl_certificate_key proxy_ssl_name proxy_ssl_trusted_certificate proxy_ssl_verify";

/// Each has names, the value with which they change nothing, and what is different in Tidegate.
const DIFFERENCES: [(&str, &str, &str); 25] = [
    ("proxy_bind", "off", "the system chooses the address that connections to the upstream come from"),
    ("proxy_cache_methods", "GET HEAD", "only GET and HEAD are cached"),
    ("proxy_cache_purge", "", "no request purges the cache, but a successful write drops the copies of its path"),
    ("proxy_cache_use_stale", "off", "expired copies are not served; see `stale_while_revalidate` and `fallback`"),
    ("proxy_force_ranges", "off", "a request for a range gets whatever the upstream answers"),
    ("proxy_ignore_client_abort", "off", "the upstream's response is dropped once its client has left"),
    ("proxy_ignore_headers", "", "the cache obeys Cache-Control, Expires, Set-Cookie and Vary in any case"),
    ("proxy_intercept_errors", "off", "clients get the upstream's own error pages"),
    ("proxy_limit_rate limit_rate limit_rate_after", "0", "responses are sent at full speed"),
    ("proxy_pass_trailers", "on", "trailers are passed on"),
    ("proxy_send_timeout", "", "an upstream that stops reading is given up after its `timeout`"),
    ("proxy_ssl_ciphers proxy_ssl_protocols", "", "upstreams are reached by TLS 1.2 or 1.3, with modern ciphers"),
    ("proxy_ssl_password_file ssl_password_file", "", "private keys must not be encrypted"),
    ("proxy_ssl_verify_depth", "", "the length of a certificate chain is not limited by this"),
    ("proxy_store", "off", "responses are not saved as files"),
    ("access_log", "off", "no access log is written until you set `access_log`; its lines are JSON"),
    ("error_page", "", "clients get the upstream's or Tidegate's own error page; see `fallback`"),
    ("ssl_protocols", "TLSv1.2 TLSv1.3", "Tidegate offers TLS 1.2 and 1.3"),
    ("ssl_ciphers", "", "Tidegate offers only modern ciphers, and the list cannot be changed"),
    ("ssl_stapling", "off", "OCSP responses are not stapled"),
    ("resolver", "", "the system's name servers are used, unless you set `dns_servers`"),
    ("client_header_timeout client_body_timeout send_timeout", "", "set this for all routes, under `clients`"),
    ("large_client_header_buffers", "", "set the largest size of headers for all routes, under `clients`"),
    ("sub_filter* ssi ssi_* addition_types add_before_body add_after_body", "off", "bodies are passed on unchanged"),
    ("charset", "off", "no charset is added to Content-Type"),
];

/// Directives that hide or harden part of a message and have no equivalent, each with the value that turns it off.
const PROTECTIONS: [(&str, &str); 5] = [
    ("proxy_set_body", "$request_body"),
    ("proxy_ssl_crl proxy_ssl_conf_command proxy_allow_upstream", "off"),
    ("more_set_* more_clear_* set_cookie_flag security_headers*", "off"),
    ("header_filter_by_lua* body_filter_by_lua*", "off"),
    ("js_header_filter js_body_filter", "off"),
];

pub fn is_among(name: &str, names: &str) -> bool {
    names
        .split_whitespace()
        .any(|listed| listed.strip_suffix('*').map_or(listed == name, |start| name.starts_with(start)))
}

/// The warning for a directive that nothing was made from. `None` if leaving it out changes nothing.
pub fn difference(directive: &Directive) -> Option<&'static str> {
    let name = &*directive.name;
    if let Some((_, idle, text)) = DIFFERENCES.iter().find(|(names, ..)| is_among(name, names)) {
        return (directive.args.join(" ") != *idle).then_some(text);
    }
    let is_quiet = [HARMLESS, OF_CLOSED_LOCATIONS, CARRIED_OVER].iter().any(|names| is_among(name, names));
    (!is_quiet).then_some("not carried over")
}

/// A directive without which the upstream or the client would get something that nginx kept from it.
pub fn lost_protection<'a>(scope: &Scope<'a>) -> Option<&'a Directive> {
    scope.names().find_map(|name| {
        let (_, idle) = PROTECTIONS.iter().find(|(names, _)| is_among(name, names))?;
        scope.all(name).iter().copied().find(|line| line.arg(0) != *idle)
    })
}

/// Warns of what nginx does for `pass` although the config need not say so.
pub fn note_defaults(scope: &Scope, pass: &Directive, notes: &Notes) {
    if !scope.peek("proxy_ignore_headers").iter().any(|ignored| ignored.has("X-Accel-Redirect")) {
        let text =
            "X-Accel-Redirect and the other X-Accel headers are not obeyed; the client gets the response as it is";
        notes.add_default(pass, text);
    }
    if !scope.is("proxy_buffering", "off") {
        notes.add_default(
            pass,
            "responses are streamed as with `proxy_buffering off`, so a slow client holds its upstream",
        );
    }
    if !scope.is("proxy_http_version", "1.1") {
        notes.add_default(
            pass,
            "as with `proxy_http_version 1.1`, connections are reused, and WebSockets and trailers pass",
        );
    }
    notes.add_default(
        pass,
        "upstreams also get X-Forwarded-For, -Proto and -Host, X-Request-Id and Via; a client's own X-Forwarded \
         headers are dropped unless it is in `trusted_proxies`",
    );
}
