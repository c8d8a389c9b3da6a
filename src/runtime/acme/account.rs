//! The gateway's account with the authority. It is made for the first order, and kept in `state_dir`.

use instant_acme::{Account, Error, NewAccount};
use serde::{Deserialize, Serialize};

use super::Settings;
use super::client::Client;
use crate::base::state;
use crate::telemetry::events::{self, Kind};

const FILE: &str = "account.json";
const FORMAT: u32 = 1;

#[derive(Default)]
pub struct Slot {
    /// `None` until `state_dir` has been read.
    stored: Option<Stored>,
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    /// As the library writes them.
    credentials: Option<serde_json::Value>,
    /// The address that the authority was last given.
    email: Option<String>,
}

impl Slot {
    pub async fn open(&mut self, settings: &Settings, client: &Client) -> anyhow::Result<Account> {
        let (acme, path) = (&settings.acme, settings.folder().join(FILE));
        let stored = match &mut self.stored {
            Some(stored) => stored,
            unread => unread.insert(state::load(&path, FORMAT)?),
        };
        let address = acme.email.as_ref().map(|email| format!("mailto:{email}"));
        let contact = Vec::from_iter(address.as_deref());
        let builder = Account::builder_with_http(Box::new(client.clone()));
        let account = match stored.credentials.clone() {
            Some(credentials) => {
                let account = builder.from_credentials(serde_json::from_value(credentials)?).await?;
                if stored.email == acme.email {
                    return Ok(account);
                }
                account.update_contacts(&contact).await?;
                account
            }
            None => {
                let new = NewAccount { contact: &contact, terms_of_service_agreed: true, only_return_existing: false };
                let (account, credentials) = builder.create(&new, acme.directory.clone(), None).await?;
                stored.credentials = Some(serde_json::to_value(credentials)?);
                account
            }
        };
        stored.email.clone_from(&acme.email);
        if let Err(why) = state::save(path, FORMAT, stored).await {
            events::trouble(
                Kind::Certificate,
                "acme",
                format!("the ACME account cannot be kept in `state_dir`: {why}"),
            );
        }
        Ok(account)
    }

    /// If `error` says that the authority does not know the account, returns true, and the next order makes a new one.
    pub fn forget_if_unknown(&mut self, error: &anyhow::Error) -> bool {
        if let Some(Error::Api(problem)) = error.downcast_ref()
            && problem.r#type.as_deref() == Some("urn:ietf:params:acme:error:accountDoesNotExist")
        {
            self.stored = Some(Stored::default());
            return true;
        }
        false
    }
}
