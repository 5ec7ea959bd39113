//! The guarded program: a bounded load on its own loopback sockets.
//!
//! | Mode | Each operation |
//! | --- | --- |
//! | `scan` | one byte from an unconnected UDP socket to a new address |
//! | `dgram` | the same, always to one address |
//! | `tcp` | connect, write one byte, accept, read, close with a reset |
//! | `stream` | 1 KiB on one TCP connection, which a thread drains |

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::process::Command;

use nix::sys::socket::{setsockopt, sockopt::Linger};

use crate::table::seconds;

pub struct Done {
    pub ns_each: f64,
    pub refused: f64,
}

/// Runs this program again as the load. `command` says in which cgroup.
pub fn measure(command: impl FnOnce(&std::path::Path) -> Command, mode: &str, count: u32) -> Done {
    let mut load = command(&std::env::current_exe().unwrap());
    let output = load.args(["load", mode, &count.to_string()]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let [ns_each, refused] = serde_json::from_slice(&output.stdout).unwrap();
    Done { ns_each, refused }
}

pub fn run(mode: &str, count: u32) {
    let (listener, mut refused) = (TcpListener::bind("127.0.0.1:0").unwrap(), 0);
    let server = listener.local_addr().unwrap();
    let elapsed = match mode {
        "scan" | "dgram" => {
            // Never read: once full it drops silently, and no reader takes a core.
            let (sink, socket) =
                (UdpSocket::bind("0.0.0.0:0").unwrap(), UdpSocket::bind("0.0.0.0:0").unwrap());
            let (port, step) = (sink.local_addr().unwrap().port(), u32::from(mode == "scan"));
            seconds(|| {
                for index in 0..count {
                    let address =
                        Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + index * step % 0xff_fffe);
                    match socket.send_to(&[0], SocketAddr::from((address, port))) {
                        Err(error) if error.kind() == ErrorKind::PermissionDenied => refused += 1,
                        sent => assert_eq!(sent.unwrap(), 1),
                    }
                }
            })
        }
        "tcp" => seconds(|| {
            for _ in 0..count {
                let mut client = TcpStream::connect(server).unwrap();
                setsockopt(&client, Linger, &libc::linger { l_onoff: 1, l_linger: 0 }).unwrap();
                client.write_all(&[0]).unwrap();
                let mut accepted = listener.accept().unwrap().0;
                accepted.read_exact(&mut [0]).unwrap();
                drop(client);
            }
        }),
        _ => {
            let (mut client, mut accepted) =
                (TcpStream::connect(server).unwrap(), listener.accept().unwrap().0);
            std::thread::spawn(move || {
                let mut buffer = vec![0; 1 << 16];
                while accepted.read(&mut buffer).is_ok_and(|len| len > 0) {}
            });
            seconds(|| (0..count).for_each(|_| client.write_all(&[0; 1024]).unwrap()))
        }
    };
    println!("[{}, {refused}]", elapsed * 1e9 / f64::from(count));
}
