//! A store in an S3 bucket.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::{Arc, LazyLock, mpsc};

use bytes::Bytes;
use object_store::aws::{AmazonS3Builder, S3ConditionalPut};
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode};
use tokio::runtime::Runtime;
use url::Url;

use super::Backend;
use crate::{HistoryError, Result};

/// Its own, so that callers may block whether or not they are in a runtime.
static RUNTIME: LazyLock<io::Result<Runtime>> =
    LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build());

pub struct S3 {
    client: Arc<dyn ObjectStore>,
    prefix: Path,
    location: String,
}

impl S3 {
    /// `settings` has the endpoint, the region and the credentials.
    pub fn new(location: &str, settings: AmazonS3Builder) -> Result<Self> {
        let bare = |url: &Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
        let url = Url::parse(location).ok().filter(|url| url.has_host() && bare(url));
        // The URL is left out of this message, since it may hold a secret.
        let url = url.ok_or_else(|| HistoryError::Unusable {
            location: "that URL".to_owned(),
            reason: "write s3://bucket/prefix, and give credentials in the AWS_* variables".to_owned(),
        })?;
        let unusable = |reason: String| HistoryError::Unusable { location: location.to_owned(), reason };
        let prefix = Path::from_url_path(url.path()).map_err(|error| unusable(error.to_string()))?;
        let settings = settings.with_bucket_name(url.host_str().unwrap_or_default());
        let client = settings.with_conditional_put(S3ConditionalPut::ETagMatch).build();
        let client = Arc::new(client.map_err(|error| unusable(error.to_string()))?);
        Ok(Self { client, prefix, location: location.to_owned() })
    }

    fn call<T: Send + 'static, F: Future<Output = object_store::Result<T>> + Send + 'static>(
        &self,
        path: &str,
        request: impl FnOnce(Arc<dyn ObjectStore>, Path) -> F,
    ) -> io::Result<T> {
        let path = Path::parse(format!("{}/{path}", self.prefix)).map_err(io::Error::other)?;
        let (request, (reply, replied)) = (request(Arc::clone(&self.client), path), mpsc::channel());
        let runtime = RUNTIME.as_ref().map_err(|error| io::Error::other(error.to_string()))?;
        runtime.spawn(async move { _ = reply.send(request.await) });
        replied.recv().map_err(io::Error::other)?.map_err(|error| {
            let kind = match error {
                Error::NotFound { .. } => ErrorKind::NotFound,
                Error::AlreadyExists { .. } | Error::Precondition { .. } => ErrorKind::AlreadyExists,
                Error::PermissionDenied { .. } | Error::Unauthenticated { .. } => ErrorKind::PermissionDenied,
                // The client has already tried again, and cannot tell what the server did.
                _ => ErrorKind::TimedOut,
            };
            // Its words already hold those of its causes.
            io::Error::new(kind, error.to_string())
        })
    }
}

impl Backend for S3 {
    fn location(&self) -> &str {
        &self.location
    }

    fn create(&self, path: &str, bytes: Bytes) -> io::Result<()> {
        self.call(path, async |client, path| client.put_opts(&path, bytes.into(), PutMode::Create.into()).await)
            .map(drop)
    }

    fn replace(&self, path: &str, bytes: Bytes) -> io::Result<()> {
        self.call(path, async |client, path| client.put(&path, bytes.into()).await).map(drop)
    }

    fn read(&self, path: &str) -> io::Result<Bytes> {
        self.call(path, async |client, path| client.get(&path).await?.bytes().await)
    }

    fn read_range(&self, path: &str, range: Range<u64>) -> io::Result<Bytes> {
        self.call(path, async |client, path| client.get_range(&path, range).await)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let found = self.call(folder, async |client, path| client.list_with_delimiter(Some(&path)).await)?;
        let paths = found.objects.iter().map(|object| &object.location).chain(&found.common_prefixes);
        Ok(paths.filter_map(|path| Some(path.filename()?.to_owned())).collect())
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        match self.call(path, async |client, path| client.delete(&path).await) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            done => done,
        }
    }

    /// A removal that has been answered is durable.
    fn sync_removals(&self, _: &str) -> io::Result<()> {
        Ok(())
    }
}
