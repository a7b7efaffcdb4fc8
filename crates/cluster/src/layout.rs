//! Where things are in a cluster's folder.

use std::fs::DirEntry;
use std::path::{Path, PathBuf};

use ninecell_client::{Connection, NodeId};

/// The folder of the local cluster that commands use unless they are given another.
pub const DEFAULT_FOLDER: &str = ".ninecell";

pub(crate) const CONFIG_FILE: &str = "node.toml";
pub(crate) const CREDENTIALS_FILE: &str = "credentials.toml";
pub(crate) const DATA_FOLDER: &str = "data";
pub(crate) const PID_FILE: &str = "node.pid";

/// The paths in a cluster's folder.
#[derive(Debug, Clone, Copy)]
pub struct Layout<'a>(pub &'a Path);

impl Layout<'_> {
    /// The connection file.
    pub fn connection(self) -> PathBuf {
        self.0.join(Connection::FILE_NAME)
    }

    /// A node's own folder.
    pub fn node(self, node: NodeId) -> PathBuf {
        self.0.join(format!("node-{node}"))
    }

    /// A node's config file.
    pub fn config(self, node: NodeId) -> PathBuf {
        self.node(node).join(CONFIG_FILE)
    }

    pub(crate) fn log(self, node: NodeId) -> PathBuf {
        self.node(node).join("node.log")
    }

    pub(crate) fn pid_file(self, node: NodeId) -> PathBuf {
        self.node(node).join(PID_FILE)
    }

    /// The file that says that the nodes run in this very folder. Without it they may have been copied to
    /// other hosts, and starting the originals too would give two nodes one identity.
    pub(crate) fn local_mark(self) -> PathBuf {
        self.0.join("local")
    }

    pub(crate) fn is_local(self) -> bool {
        self.local_mark().is_file()
    }

    /// The nodes that run in this folder, in order.
    pub(crate) fn local_nodes(self) -> Vec<NodeId> {
        let entries = self.0.read_dir().into_iter().flatten().flatten().filter(|_| self.is_local());
        let number =
            |entry: DirEntry| entry.file_name().to_str()?.strip_prefix("node-")?.parse().ok().map(NodeId);
        let mut nodes: Vec<_> =
            entries.filter_map(number).filter(|&node| self.config(node).is_file()).collect();
        nodes.sort_unstable();
        nodes
    }

    pub(crate) fn is_whole(self) -> bool {
        self.connection().is_file()
    }

    /// The command that starts a local cluster in this folder.
    pub(crate) fn start_command(self) -> String {
        if self.0 == Path::new(DEFAULT_FOLDER) {
            return "ninecell cluster start".into();
        }
        format!("ninecell cluster start --cluster {}", self.0.display())
    }
}
