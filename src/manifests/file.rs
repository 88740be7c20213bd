//! The files under the paths that a command is given, and their text.

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use sha2::{Digest, Sha256};
use walkdir::{DirEntry, WalkDir};

use crate::Failure;

const MAX_MIB: usize = 16;

pub struct File {
    pub path: PathBuf,
    /// Its path below the folder that was given. None if it was given itself.
    pub place: Option<PathBuf>,
}

impl File {
    /// Folders are searched all the way down, passing over hidden folders.
    pub fn find(paths: &[PathBuf]) -> Result<Vec<Self>, Failure> {
        let is_searched = |it: &DirEntry| it.depth() == 0 || !(it.file_type().is_dir() && is_hidden(it.path()));
        let mut files = Vec::new();
        for path in paths {
            if !path.is_dir() {
                files.push(Self { path: path.clone(), place: None });
                continue;
            }
            for entry in WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_searched)
            {
                match entry {
                    Ok(entry) if entry.file_type().is_file() => {
                        let place = entry.path().strip_prefix(path).ok().map(Path::to_owned);
                        files.push(Self { path: entry.into_path(), place });
                    }
                    Err(error) if !is_idle_link(&error) => return Err(error.to_string()),
                    _ => {}
                }
            }
        }
        Ok(files)
    }

    pub fn is_hidden(&self) -> bool {
        self.place.is_some() && is_hidden(&self.path)
    }

    pub fn has_extension(&self, wanted: &[&str]) -> bool {
        has_extension(&self.path, wanted)
    }

    /// Whether it is read as YAML or JSON.
    pub fn is_manifest(&self) -> bool {
        self.place.is_none() || (!self.is_hidden() && self.has_extension(&["yaml", "yml", "json"]))
    }

    pub fn is_too_large(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|it| it.len() > (MAX_MIB << 20) as u64)
    }

    pub fn text(&self) -> Result<String, Failure> {
        let bytes = self.bytes()?;
        let why = match encoding_rs::UTF_8.decode(&bytes) {
            _ if bytes.starts_with(b"PK\x03\x04") => {
                "is a zip archive. If it is a saved Terraform plan, give the output of `terraform show -json`".into()
            }
            _ if bytes.len() > MAX_MIB << 20 => {
                format!("larger than the limit of {MAX_MIB} MiB. Split it, or leave out other kinds")
            }
            (text, _, false) => return Ok(text.into_owned()),
            (_, _, true) => "not valid UTF-8. Save it as UTF-8".into(),
        };
        Err(format!("{self}: {why}"))
    }

    /// Enough to search a file of any kind, and to tell that it has changed: its text, or else a digest.
    pub fn gist(&self) -> Result<String, Failure> {
        let bytes = self.bytes()?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        Ok(if text.contains('\0') { format!("{:x}", Sha256::digest(&bytes)) } else { text.into_owned() })
    }

    /// At most one byte past the limit.
    fn bytes(&self) -> Result<Vec<u8>, Failure> {
        let mut bytes = Vec::new();
        let source: std::io::Result<Box<dyn Read>> = match self.path == Path::new("-") {
            true => Ok(Box::new(std::io::stdin())),
            false => fs::File::open(&self.path).map(|file| Box::new(file) as _),
        };
        let read = source.and_then(|source| source.take((MAX_MIB << 20) as u64 + 1).read_to_end(&mut bytes));
        read.map(|_| bytes).map_err(|error| format!("{self}: {error}"))
    }
}

impl fmt::Display for File {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.path == Path::new("-") { f.write_str("standard input") } else { self.path.display().fmt(f) }
    }
}

/// A link to a folder above it, or to nothing and with no name of a manifest.
fn is_idle_link(error: &walkdir::Error) -> bool {
    let is_no_manifest = |path: &Path| !File { path: path.into(), place: Some(PathBuf::new()) }.is_manifest();
    let is_dangling = error.io_error().is_some_and(|it| it.kind() == ErrorKind::NotFound);
    error.loop_ancestor().is_some() || (is_dangling && error.path().is_some_and(is_no_manifest))
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with('.'))
}

pub fn has_extension(path: &Path, wanted: &[&str]) -> bool {
    path.extension().is_some_and(|own| wanted.iter().any(|it| own.eq_ignore_ascii_case(it)))
}
