//! A PostgreSQL server on loopback, with logical replication.

use std::{
    fs::Permissions,
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    process::Command,
};

use tempfile::TempDir;

use crate::{Port, tool};

const NOBODY: u32 = 65534;

pub struct Postgres {
    pub port: Port,
    folder: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        let server = Self { port: Port::reserve(), folder: TempDir::new().unwrap() };
        std::fs::set_permissions(&server.folder, Permissions::from_mode(0o777)).unwrap();
        server
            .run("initdb", &["--pgdata=data", "--username=postgres", "--auth=trust", "--no-sync"]);
        let (host, port) = server.address();
        let options = format!("-h {host} -p {port} -k '' -c wal_level=logical -c fsync=off");
        server.run("pg_ctl", &["start", "--pgdata=data", "--log=log", "--options", &options]);
        server
    }

    pub fn address(&self) -> (String, String) {
        let address = self.port.to_string();
        let (host, port) = address.rsplit_once(':').unwrap();
        (host.to_owned(), port.to_owned())
    }

    /// Returns the values that the last one selects.
    pub fn sql(&self, statements: &str) -> String {
        let (host, port) = self.address();
        self.run("psql", &["-h", &host, "-p", &port, "-U", "postgres", "-Atc", statements])
    }

    /// PostgreSQL refuses to run as root.
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(tool("postgres/bin").canonicalize().unwrap().join(program));
        if self.folder.path().metadata().unwrap().uid() == 0 {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(&self.folder).env_clear();
        command
    }

    fn run(&self, program: &str, arguments: &[&str]) -> String {
        let output = self.command(program).args(arguments).output().unwrap();
        assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.command("pg_ctl").args(["stop", "--pgdata=data", "--mode=immediate"]).output();
    }
}
