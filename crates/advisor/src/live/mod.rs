//! Advice for a table in a cluster: [`observe`] it, [`advise`](crate::advise), and then make a [`Change`].
//!
//! ```no_run
//! use ninecell_advisor::live::{self, Change};
//! use ninecell_advisor::{Model, Settings, Store, advise};
//!
//! # async fn run(client: ninecell_client::Client) -> ninecell_client::Result<()> {
//! let table = client.table("trips").await?;
//! let (workload, _notes) = live::observe(&table, None).await?;
//! let advice = advise(&workload, &Settings { model: Model::Store(Store::default()), ..Settings::default() })?;
//! let change = Change::new(&table, &advice, advice.recommended(), &live::Rekey::Copy(None))?;
//! change.apply(&client, &table, |_rows_done| {}).await?;
//! # Ok(()) }
//! ```

mod change;
mod copy;
mod names;
mod observe;

pub use change::{Change, Rekey};
pub use observe::observe;

impl From<crate::InputError> for ninecell_client::Error {
    fn from(error: crate::InputError) -> Self {
        Self::Invalid(error.0)
    }
}
