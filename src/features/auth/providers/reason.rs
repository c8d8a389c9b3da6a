//! Why a caller was refused. The operator sees this in the log and the metrics. The caller sees only its [`Cause`].

use crate::http::Cause;

macro_rules! reasons {
    ($($reason:ident $name:literal $cause:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Reason {
            $($reason,)*
        }

        impl Reason {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$reason => $name,)*
                }
            }

            pub fn cause(self) -> Cause {
                match self {
                    $(Self::$reason => Cause::$cause,)*
                }
            }
        }
    };
}

reasons! {
    NoCredential "no_credential" Unauthenticated,
    AmbiguousCredential "ambiguous_credential" Unauthenticated,
    MalformedCredential "malformed_credential" Unauthenticated,
    UnknownKey "unknown_key" Unauthenticated,
    ExpiredKey "expired_key" Unauthenticated,
    UnknownUser "unknown_user" Unauthenticated,
    WrongPassword "wrong_password" Unauthenticated,
    WrongIssuer "wrong_issuer" Unauthenticated,
    WrongAudience "wrong_audience" Unauthenticated,
    UnknownSigningKey "unknown_signing_key" Unauthenticated,
    WrongAlgorithm "wrong_algorithm" Unauthenticated,
    BadSignature "bad_signature" Unauthenticated,
    NoExpiry "no_expiry" Unauthenticated,
    ExpiredToken "expired_token" Unauthenticated,
    TokenNotYetValid "token_not_yet_valid" Unauthenticated,
    RefusedByService "refused_by_service" Unauthenticated,
    RequirementUnmet "requirement_unmet" Forbidden,
    AddressNotAllowed "address_not_allowed" Forbidden,
    AddressDenied "address_denied" Forbidden,
    AddressUnknown "address_unknown" UnknownClient,
    TooManyAttempts "too_many_attempts" RateLimited,
    NoSigningKeys "no_signing_keys" AuthUnavailable,
    ServiceFailed "service_failed" AuthUnavailable,
    ServiceBreakerOpen "service_breaker_open" AuthUnavailable,
    HashingBusy "hashing_busy" AuthUnavailable,
}
