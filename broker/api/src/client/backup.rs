//! The routes of backups and restores. Their bodies are encoded by `warren_core::backup`.

use reqwest::Method;
use reqwest::header::CONTENT_TYPE;

use super::{Client, Error, Path};

impl Client {
    pub async fn get_bytes(&self, path: &Path) -> Result<Vec<u8>, Error> {
        Ok(self.send(self.request(Method::GET, path, "")?).await?.1)
    }

    pub async fn post_bytes(&self, path: &Path, body: Vec<u8>) -> Result<Vec<u8>, Error> {
        let request = self.request(Method::POST, path, "")?.header(CONTENT_TYPE, "application/msgpack");
        Ok(self.send(request.body(body)).await?.1)
    }
}
