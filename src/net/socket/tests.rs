use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, LocalOptions};
use tokio::task::spawn_local;

use super::*;

fn with_pair(test: impl AsyncFnOnce(Socket, TcpStream)) {
    let runtime = Builder::new_current_thread().enable_all().build_local(LocalOptions::default()).unwrap();
    runtime.block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let socket = Socket::new(TcpStream::connect(listener.local_addr().unwrap()).await.unwrap());
        let test = test(socket, listener.accept().await.unwrap().0);
        tokio::time::timeout(Duration::from_secs(30), test).await.expect("a wake-up was lost");
    });
}

#[test]
fn a_waiting_reader_gets_every_byte_in_order_and_then_the_end() {
    with_pair(async |mut socket, mut peer| {
        let mut random = fastrand::Rng::with_seed(0);
        let sent: Vec<u8> = (0..200_000).map(|_| random.u8(..)).collect();
        let reading = spawn_local(async move {
            let mut received = Vec::new();
            socket.read_to_end(&mut received).await.map(|_| received)
        });
        let mut rest = &sent[..];
        for length in [1, 4095, 4096, 4097, 50, 20_000].into_iter().cycle() {
            let Some(piece) = rest.split_off(..length) else { break };
            tokio::task::yield_now().await;
            peer.write_all(piece).await.unwrap();
        }
        peer.write_all(rest).await.unwrap();
        drop(peer);
        assert!(reading.await.unwrap().unwrap() == sent);
    });
}

#[test]
fn a_reset_does_not_pass_for_the_end() {
    with_pair(async |mut socket, peer| {
        let reading = spawn_local(async move { socket.read(&mut [0]).await });
        tokio::task::yield_now().await;
        SockRef::from(&peer).set_linger(Some(Duration::ZERO)).unwrap();
        drop(peer);
        assert_eq!(reading.await.unwrap().unwrap_err().kind(), ErrorKind::ConnectionReset);
    });
}

#[test]
fn held_bytes_leave_once_there_is_room_though_the_writer_has_moved_on() {
    with_pair(async |mut socket, mut peer| {
        std::future::poll_fn(|cx| socket.with(|open| open.stream.registered()?.poll_write_ready(cx))).await.unwrap();
        let mut written = 0;
        while !socket.with(|open| open.outbox.is_blocked()) {
            written += socket.write(&[7; 10_000]).await.unwrap();
            tokio::task::yield_now().await;
        }
        let mut received = vec![0; written];
        peer.read_exact(&mut received).await.unwrap();
        assert!(received.iter().all(|byte| *byte == 7));
    });
}

#[test]
fn frames_are_gathered_only_for_a_quick_reader_and_keep_their_place_among_larger_writes() {
    const FRAME: usize = 16_393;
    for is_quick in [false, true] {
        with_pair(async |mut socket, mut peer| {
            let mut random = fastrand::Rng::with_seed(0);
            let sent: Vec<u8> = (0..4 << 20).map(|_| random.u8(..)).collect();
            socket.key().set_gathering(is_quick);
            socket.write_all(&sent[..FRAME]).await.unwrap();
            assert_eq!(socket.with(|open| open.outbox.held()), if is_quick { FRAME } else { 0 });

            let reading = spawn_local(async move {
                let mut received = Vec::new();
                peer.read_to_end(&mut received).await.map(|_| received)
            });
            let mut rest = &sent[FRAME..];
            while !rest.is_empty() {
                let length = if random.u8(..40) == 0 { random.usize(1..300_000) } else { FRAME };
                rest = &rest[socket.write(&rest[..length.min(rest.len())]).await.unwrap()..];
            }
            socket.shutdown().await.unwrap();
            assert!(reading.await.unwrap().unwrap() == sent);
        });
    }
}
