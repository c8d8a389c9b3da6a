//! The GatewayClass: whether it is this installation's, and its status.

use kube::ResourceExt;
use serde_json::{Value, json};

use super::resources::GatewayClass;
use super::status::{Condition, DOMAIN, Outcome, Update, conditions_json, fail};
use crate::config::kubernetes::GatewaySettings;

/// As the conformance suite names them. The API wants them sorted.
const FEATURES: &str = "BackendTLSPolicy BackendTLSPolicySANValidation GRPCRoute GRPCRouteNamedRouteRule Gateway \
    GatewayAddressEmpty GatewayBackendClientCertificate GatewayFrontendClientCertificateValidation \
    GatewayFrontendClientCertificateValidationInsecureFallback GatewayHTTPListenerIsolation \
    GatewayHTTPSListenerDetectMisdirectedRequests GatewayInfrastructure GatewayPort8080 GatewayStaticAddresses HTTPRoute \
    HTTPRoute303RedirectStatusCode HTTPRoute307RedirectStatusCode HTTPRoute308RedirectStatusCode \
    HTTPRouteBackendProtocolH2C HTTPRouteBackendProtocolWebSocket HTTPRouteBackendRequestHeaderModification \
    HTTPRouteBackendTimeout HTTPRouteCORS HTTPRouteDestinationPortMatching HTTPRouteHostRewrite HTTPRouteMethodMatching \
    HTTPRouteNamedRouteRule HTTPRouteParentRefPort HTTPRoutePathRedirect HTTPRoutePathRewrite HTTPRoutePortRedirect \
    HTTPRouteQueryParamMatching HTTPRouteRequestMirror HTTPRouteRequestMultipleMirrors HTTPRouteRequestPercentageMirror \
    HTTPRouteRequestTimeout HTTPRouteResponseHeaderModification HTTPRouteRetry HTTPRouteRetryBackendTimeout \
    HTTPRouteRetryConnectionError HTTPRouteSchemeRedirect ListenerSet ReferenceGrant";

/// It holds the class's name, so that two installations never write each other's entries in a route's status.
pub fn controller_name(settings: &GatewaySettings) -> String {
    format!("{DOMAIN}{}", settings.class)
}

/// `None` for another controller's class.
pub fn judge(class: &GatewayClass, settings: &GatewaySettings) -> Option<Outcome> {
    if class.spec.controller_name != controller_name(settings) {
        return None;
    }
    Some(if class.name_any() != settings.class {
        fail("Unsupported", format!("this controller serves only the class {}", settings.class))
    } else if class.spec.parameters_ref.is_some() {
        fail("InvalidParameters", "Tidegate takes no `parametersRef`; its settings are in its config file")
    } else {
        Ok(())
    })
}

pub fn update(class: &GatewayClass, settings: &GatewaySettings) -> Option<Update> {
    let accepted = Condition::of("Accepted", &judge(class, settings)?);
    let is_offered = |feature: &&str| match *feature {
        "GatewayStaticAddresses" => !settings.addresses.is_empty(),
        "GatewayInfrastructure" => settings.services.is_some(),
        _ => true,
    };
    let features: Value = FEATURES.split(' ').filter(is_offered).map(|name| json!({"name": name})).collect();
    let status = json!({"conditions": conditions_json(&[accepted], class), "supportedFeatures": features});
    Update::of(class, status, &class.spec.controller_name)
}
