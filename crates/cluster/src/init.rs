//! Founding a cluster.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use ninecell_client::{Connection, NodeAddress};
use ninecell_model::admin::{LIFETIME_DEFAULT, LIFETIME_MAX};
use ninecell_node::Founding;

use crate::config::Config;
use crate::layout::PID_FILE;
use crate::{Context, Layout, Plan, Result, connection, fail, files};

/// Where a new cluster's nodes will run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Site {
    /// In the cluster's folder, as background processes.
    Local,
    /// Wherever their owner runs them.
    Anywhere,
}

/// Writes a new cluster into `folder`, which must be empty or absent, and returns its nodes.
pub fn init(folder: &Path, plan: &Plan) -> Result<Vec<NodeAddress>> {
    let configs = plan.configs()?;
    files::create_folder(folder)?;
    let _lock = files::lock_folder(folder)?;
    found(Layout(folder), configs, Site::Anywhere)
}

/// Fills a folder that the caller has locked. After a failure it is as it was.
pub(crate) fn found(layout: Layout<'_>, configs: Vec<Config>, site: Site) -> Result<Vec<NodeAddress>> {
    let folder = layout.0;
    if layout.is_whole() {
        fail!("{} holds a cluster already, and is never overwritten", folder.display());
    }
    if fs::read_dir(folder).context(format_args!("cannot read {}", folder.display()))?.next().is_some() {
        fail!("{} is not empty, and is not a cluster's folder; name a new or empty one", folder.display());
    }
    // A mount point may belong to somebody else. Each secret inside is private in any case.
    let _ = fs::set_permissions(folder, Permissions::from_mode(files::FOLDER_MODE));
    // Whatever cannot be removed does not pass for a cluster, as it lacks the connection file.
    fill(layout, configs, site).inspect_err(|_| files::empty(folder))
}

fn fill(layout: Layout<'_>, configs: Vec<Config>, site: Site) -> Result<Vec<NodeAddress>> {
    // The default folder lies in the user's project, whose history is no place for keys.
    files::write(&layout.0.join(".gitignore"), "*\n")?;
    let nodes = configs[0].nodes.clone();
    let founders: Vec<_> = configs.iter().map(Config::profile).collect();
    // A local cluster's connection file lies beside the key that signs it, so its expiry would protect nothing.
    let founding =
        Founding::new(&founders, if site == Site::Local { LIFETIME_MAX } else { LIFETIME_DEFAULT })?;
    for mut config in configs {
        let folder = layout.node(config.id);
        let data = folder.join(&config.data);
        files::create_folder(&folder)?;
        files::create_folder(&data)?;
        let credentials = founding.prepare(&data, config.id)?;
        connection::save_credentials(&folder.join(&config.credentials), &credentials)?;
        config.pid_file = (site == Site::Local).then(|| PID_FILE.into());
        config.save(&layout.config(config.id))?;
    }
    if site == Site::Local {
        files::write(&layout.local_mark(), "The nodes run in this folder, by `ninecell cluster start`.\n")?;
    }

    let admin = Connection { nodes, credentials: founding.admin()? };
    connection::save(&layout.connection(), &admin).map(|()| admin.nodes)
}

#[cfg(test)]
mod tests {
    use ninecell_client::NodeId;

    use super::*;
    use crate::layout::CREDENTIALS_FILE;

    fn plan() -> Plan {
        Plan::new(["127.0.0.1:7901".into(), "127.0.0.1:7902".into()])
    }

    #[test]
    fn secrets_are_private_and_a_node_folder_stands_alone() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("deep/cluster");
        let nodes = init(&folder, &plan()).unwrap();
        let (layout, node) = (Layout(&folder), NodeId(2));

        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        assert_eq!([mode(&folder), mode(&layout.node(node))], [0o700; 2]);
        let own = |name: &str| layout.node(node).join(name);
        let secrets = [layout.connection(), own("data/0.manifest"), own(CREDENTIALS_FILE)];
        assert_eq!(secrets.map(|path| mode(&path)), [0o600; 3]);

        let host = root.path().join("host");
        fs::rename(layout.node(node), &host).unwrap();
        fs::remove_dir_all(&folder).unwrap();
        let settings = Config::load(&host.join("node.toml")).unwrap().settings(&host).unwrap();
        assert_eq!((settings.id, settings.connection.nodes), (node, nodes));
        assert!(settings.data.is_dir());
    }

    #[test]
    fn nothing_is_overwritten() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("cluster");
        init(&folder, &plan()).unwrap();
        let connection = Connection::load(&folder).unwrap();
        assert!(init(&folder, &plan()).unwrap_err().0.contains("holds a cluster already"));
        assert!(init(root.path(), &plan()).unwrap_err().0.contains("is not empty"));
        assert_eq!(Connection::load(&folder).unwrap(), connection);
    }

    #[test]
    fn a_failure_half_way_leaves_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let mut configs = plan().configs().unwrap();
        configs[1].credentials = "absent/credentials.toml".into();
        assert!(found(Layout(folder.path()), configs, Site::Local).unwrap_err().0.contains("cannot write"));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
