//! A selection as bytes, a batch at a time, for a socket.

use std::io;

use arrow_ipc::writer::StreamWriter;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use ninecell_client::{Batch, Error, Result};

use super::arrow::Converter;
use super::{Columns, Selection, text};
use crate::{Format, RowWriter};

impl Selection {
    /// The rows as text. GeoJSON has the further `members`, each of which has a comma after it.
    pub fn into_text(self, format: Format, members: String) -> BoxStream<'static, Result<Vec<u8>>> {
        let mut writer =
            RowWriter::for_records(format, Vec::new(), &self.columns.all, false).with_members(members);
        self.encode(move |columns, rows| {
            match rows {
                Some(rows) => text::write_rows(&mut writer, format, columns, rows).map(drop),
                None => writer.end(),
            }?;
            writer.flushed().map(std::mem::take)
        })
    }

    /// The rows as a stream of Arrow IPC. Their place is the last column, as GeoArrow's WKB.
    pub fn into_arrow(self) -> BoxStream<'static, Result<Vec<u8>>> {
        let mut converter = Converter::new(&self.columns, true);
        let mut writer =
            StreamWriter::try_new(Vec::new(), &converter.schema).expect("memory takes any schema of ours");
        self.encode(move |columns, rows| {
            match rows {
                Some(rows) => writer.write(&converter.convert(columns, rows)?),
                None => writer.finish(),
            }
            .map_err(io::Error::other)?;
            Ok(std::mem::take(writer.get_mut()))
        })
    }

    /// Gives `write` each batch and then, unless one has failed, none.
    fn encode(
        self,
        write: impl FnMut(&Columns, Option<&Batch>) -> io::Result<Vec<u8>> + Send + 'static,
    ) -> BoxStream<'static, Result<Vec<u8>>> {
        let step = |state: Option<(Self, _)>| async move {
            let Some((mut own, mut write)) = state else { return Ok(None) };
            let rows = own.batches.next().await.transpose()?;
            let bytes = apply(&mut write, &own.columns, rows.as_ref())?;
            Ok(Some((bytes, rows.map(|_| (own, write)))))
        };
        stream::try_unfold(Some((self, write)), step).boxed()
    }
}

/// Memory takes any bytes, so only a row that its format cannot hold is at fault.
fn apply(
    write: &mut impl FnMut(&Columns, Option<&Batch>) -> io::Result<Vec<u8>>,
    columns: &Columns,
    rows: Option<&Batch>,
) -> Result<Vec<u8>> {
    write(columns, rows).map_err(|error| Error::Invalid(error.to_string()))
}
