//! Bytes come back whole through a task that echoes them.

use std::io::{Read, Write};
use std::net::Ipv4Addr;
use std::sync::Arc;

use greenlane::cancel;
use greenlane::io::pipe;
use greenlane::net::{TcpListener, TcpStream, UnixStream};
use socket2::SockRef;

use super::Medium;
use super::world::{World, persist};

pub(super) fn echo(world: &Arc<World>, medium: Medium, bytes: usize) {
    match medium {
        Medium::Tcp => {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
            let address = listener.local_addr().unwrap();
            let server = world.spawn(move |_| listener.accept().unwrap().0);
            let near = cancel::shield(|| TcpStream::connect(address)).unwrap();
            let far = server.join().unwrap();
            for stream in [&near, &far] {
                stream.set_nodelay(true).unwrap();
            }
            // Closing with a reset leaves no port in TIME_WAIT, of which a soak would run out.
            SockRef::from(&near).set_linger(Some(Default::default())).unwrap();
            let far = (far.try_clone().unwrap(), far);
            through(world, (near.try_clone().unwrap(), near), far, bytes);
        }
        Medium::Unix => {
            let (near, far) = UnixStream::pair().unwrap();
            let far = (far.try_clone().unwrap(), far);
            through(world, (near.try_clone().unwrap(), near), far, bytes);
        }
        Medium::Pipes => {
            let (there, back) = (pipe().unwrap(), pipe().unwrap());
            through(world, (back.0, there.1), (there.0, back.1), bytes);
        }
    }
}

fn through<R, W>(world: &Arc<World>, mut near: (R, W), mut far: (R, W), bytes: usize)
where
    R: Read + Send + 'static,
    W: Write + Send + 'static,
{
    let mut sent = vec![0; bytes];
    fastrand::Rng::with_seed(bytes as u64).fill(&mut sent);
    let copy = sent.clone();
    let writer = world.spawn(move |_| near.1.write_all(&copy).unwrap());
    let echoer = world.spawn(move |_| {
        let (mut buffer, mut left) = ([0; 16 << 10], bytes);
        while left > 0 {
            let count = far.0.read(&mut buffer).unwrap();
            assert_ne!(count, 0, "the stream ended early");
            far.1.write_all(&buffer[..count]).unwrap();
            left -= count;
        }
        far
    });

    let (mut received, mut filled) = (vec![0; bytes], 0);
    while filled < bytes {
        let count = persist(|| near.0.read(&mut received[filled..])).unwrap();
        assert_ne!(count, 0, "the echo ended early");
        filled += count;
    }
    assert!(received == sent, "the echo differs");
    writer.join().unwrap();
    drop(near.0);
    echoer.join().unwrap();
}
