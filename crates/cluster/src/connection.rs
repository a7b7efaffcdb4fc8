//! Connection files: reaching a cluster by one, and making and renewing them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use ninecell_client::{Client, Connection, Credentials, Role, Time};

use crate::config::Config;
use crate::layout::CONFIG_FILE;
use crate::{Layout, Result, fail, files, local};

/// Like [`Client::connect`], but fails at once, and says what to do, if a local cluster is missing or stopped.
/// It also takes a node's folder, whose credentials can do all that an admin's can.
pub fn connect(path: &Path) -> Result<Client> {
    let (connection, layout) = (load(path)?, Layout(path));
    if layout.is_local() && local::running(layout, &layout.local_nodes())?.is_empty() {
        fail!("the cluster in {} is stopped; run `{}`", path.display(), layout.start_command());
    }
    Ok(Client::new(&connection)?)
}

/// Makes credentials for a client, and writes its connection file at `file`, which must be new.
pub async fn issue(admin: &Client, name: &str, role: Role, lifetime: Duration, file: &Path) -> Result<()> {
    if file.symlink_metadata().is_ok() {
        fail!("{} exists, and is never overwritten", file.display());
    }
    if !files::parent(file).is_dir() {
        fail!("there is no folder {}", files::parent(file).display());
    }
    save(file, &admin.issue(name, role, lifetime).await?)
}

/// Replaces the connection file at `path` with one that has a new certificate and the nodes of today.
/// Returns when that expires.
pub async fn renew(client: &Client, path: &Path) -> Result<Time> {
    let Some(file) = own_file(path) else { fail!("a node renews its certificate by itself") };
    let renewed = client.renew().await?;
    save(&file, &renewed)?;
    Ok(renewed.credentials.holder()?.expires.into())
}

/// Brings the nodes in the connection file at `path` up to date.
pub(crate) async fn relist(client: &Client, path: &Path) -> Result<()> {
    let Some(file) = own_file(path) else { return Ok(()) };
    save(&file, &client.connection(Connection::load(&file)?.credentials).await?)
}

/// The connection of a cluster's folder, a connection file or a node's folder.
pub(crate) fn load(path: &Path) -> Result<Connection> {
    if own_file(path).is_none() {
        return Config::load(&path.join(CONFIG_FILE))?.connection(path);
    }
    require_cluster(Layout(path))?;
    Ok(Connection::load(path)?)
}

/// The connection file that `path` names, unless that is a node's folder.
fn own_file(path: &Path) -> Option<PathBuf> {
    let file = if path.is_dir() { Layout(path).connection() } else { path.to_owned() };
    (!path.join(CONFIG_FILE).is_file()).then_some(file)
}

/// Fails, and says what to do, unless the path is a file or a cluster's folder.
pub(crate) fn require_cluster(layout: Layout<'_>) -> Result<()> {
    // A path that cannot be examined is left to the attempt to read it, whose error has the cause.
    if layout.connection().try_exists().is_ok_and(|exists| !exists) {
        fail!(
            "there is no cluster at {}; run `{}`, or name another with --cluster",
            layout.0.display(),
            layout.start_command()
        );
    }
    Ok(())
}

pub(crate) fn save(file: &Path, connection: &Connection) -> Result<()> {
    files::write_toml(file, "A connection to a Ninecell cluster. Keep it secret: it holds a key.", connection)
}

pub(crate) fn save_credentials(file: &Path, credentials: &Credentials) -> Result<()> {
    files::write_toml(
        file,
        "A Ninecell node's certificates and private key. Keep this file secret.",
        credentials,
    )
}
