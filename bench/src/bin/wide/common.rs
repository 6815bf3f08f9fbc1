// The workloads whose twins differ only by their imports. `ours` and `twins` each include this.

pub fn mutex(job: Job) -> usize {
    let mutex = Mutex::new(0_u64);
    job.each(|| *black_box(&mutex).lock() += 1)
}

pub fn read_lock(job: Job) -> usize {
    let lock = RwLock::new(0_u64);
    job.each(|| *black_box(&lock).read())
}

pub fn write_lock(job: Job) -> usize {
    let lock = RwLock::new(0_u64);
    job.each(|| *black_box(&lock).write() += 1)
}

pub fn once_lock(job: Job) -> usize {
    let cell = OnceLock::new();
    job.each(|| *black_box(&cell).get_or_init(|| 1_u64))
}

pub fn notify_nobody(job: Job) -> usize {
    let condvar = Condvar::new();
    job.each(|| black_box(&condvar).notify_one())
}

pub fn mutex_crowd(job: Job) -> usize {
    crowd(job, Mutex::new(0_u64), |mutex| *mutex.lock() += 1)
}

/// Fifteen reads to a write.
pub fn rwlock_crowd(job: Job) -> usize {
    16 * crowd(job, RwLock::new(0_u64), |lock| {
        (0..15).for_each(|_| _ = black_box(*lock.read()));
        *lock.write() += 1;
    })
}

pub fn barrier(job: Job) -> usize {
    crowd(job, Barrier::new(job.size), |barrier| _ = barrier.wait())
}

/// A barrier made of a mutex and a condition variable.
pub fn condvar(job: Job) -> usize {
    crowd(job, (Mutex::new(0), Condvar::new()), move |(arrived, all_here)| {
        let mut arrived = arrived.lock();
        *arrived += 1;
        let goal = usize::next_multiple_of(*arrived, job.size);
        if *arrived == goal {
            all_here.notify_all();
        }
        all_here.wait_while(&mut arrived, |arrived| *arrived < goal);
    })
}

pub fn channel_new(job: Job) -> usize {
    job.each(|| chan::bounded::<u64>(job.size))
}

pub fn send_receive<const WORDS: usize>(job: Job) -> usize {
    let (sender, receiver) = chan::bounded(CAPACITY);
    job.each(|| {
        sender.send(black_box([1_u64; WORDS])).unwrap();
        receiver.recv_timeout(HOUR).unwrap()
    })
}

/// Fills an unbounded channel with `size` messages, and empties it.
pub fn backlog(job: Job) -> usize {
    let (sender, receiver) = chan::unbounded();
    job.each(|| {
        (0..job.size).for_each(|message| sender.send(message).unwrap());
        assert_eq!(receiver.try_iter().count(), job.size);
    });
    job.total()
}

/// `size` senders and one receiver. A capacity of `usize::MAX` means none.
pub fn fan_in<const ROOM: usize, const WORDS: usize>(job: Job) -> usize {
    let channel = if ROOM == usize::MAX { chan::unbounded() } else { chan::bounded(ROOM) };
    crowd_and(
        job,
        channel,
        |(sender, _)| sender.send([1_u64; WORDS]).unwrap(),
        |(_, receiver)| (0..job.total()).for_each(|_| _ = black_box(receiver.recv().unwrap())),
    )
}

pub fn ping_pong<const WORDS: usize>(job: Job) -> usize {
    crowd_and(
        Job { size: 1, ..job },
        (chan::bounded(1), chan::bounded(1)),
        |((_, pings), (pong, _))| pong.send(pings.recv().unwrap()).unwrap(),
        |((ping, _), (_, pongs))| {
            job.each(|| (ping.send([1_u64; WORDS]).unwrap(), pongs.recv().unwrap()));
        },
    )
}

pub fn select_ready(job: Job) -> usize {
    let ((sender, busy), (_sender, idle)) = (chan::bounded(1), chan::bounded::<u64>(1));
    job.each(|| {
        sender.send(1).unwrap();
        select! { recv(busy) -> message => message, recv(idle) -> message => message }.unwrap()
    })
}

/// One of `size` channels is ready.
pub fn select_many(job: Job) -> usize {
    let channels: Vec<_> = (0..job.size).map(|_| chan::bounded(1)).collect();
    let mut select = chan::Select::new();
    channels.iter().for_each(|(_, receiver)| _ = select.recv(receiver));
    job.each(|| {
        channels[0].0.send(1_u64).unwrap();
        select.select().recv(&channels[0].1).unwrap()
    })
}

/// A timer that is made for one `select!`, and never fires.
pub fn select_after(job: Job) -> usize {
    let (sender, receiver) = chan::bounded(1);
    job.each(|| {
        sender.send(1_u64).unwrap();
        select! { recv(receiver) -> it => it.unwrap(), recv(chan::after(HOUR)) -> _ => 0 }
    })
}

pub fn local(job: Job) -> usize {
    local!(static COUNT: Cell<u64> = const { Cell::new(0) });
    job.each(|| COUNT.with(|count| black_box(count).get()))
}

/// A park that finds its permit.
pub fn unpark(job: Job) -> usize {
    let current = thread::current();
    job.each(|| {
        current.unpark();
        thread::park();
    })
}

pub fn grow_stack(job: Job) -> usize {
    job.each(|| grow(job.size, || black_box(1)))
}

/// A round trip of `size` bytes.
fn echo<R, W>(job: Job, (mut input, mut output): (R, W), mut far: (R, W)) -> usize
where
    R: Read + Send + 'static,
    W: Write + Send + 'static,
{
    let mut buffer = vec![1; job.size];
    let partner = Partner::start(move || {
        let mut buffer = vec![0; job.size];
        job.each(|| far.0.read_exact(&mut buffer).and_then(|()| far.1.write_all(&buffer)).unwrap());
    });
    job.each(|| output.write_all(&buffer).and_then(|()| input.read_exact(&mut buffer)).unwrap());
    partner.join();
    job.repeats
}

fn tcp_pair(listener: &TcpListener) -> [TcpStream; 2] {
    [TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0]
}

pub fn tcp(job: Job) -> usize {
    let [near, far] = tcp_pair(&TcpListener::bind(LOOPBACK).unwrap()).map(|stream| {
        stream.set_nodelay(true).unwrap();
        (stream.try_clone().unwrap(), stream)
    });
    echo(job, near, far)
}

pub fn tcp_connect(job: Job) -> usize {
    let listener = TcpListener::bind(LOOPBACK).unwrap();
    job.each(|| tcp_pair(&listener))
}

pub fn unix(job: Job) -> usize {
    let (there, back) = (UnixStream::pair().unwrap(), UnixStream::pair().unwrap());
    echo(job, (back.0, there.1), (there.0, back.1))
}

pub fn pipes(job: Job) -> usize {
    let (there, back) = (pipe().unwrap(), pipe().unwrap());
    echo(job, (back.0, there.1), (there.0, back.1))
}

pub fn udp(job: Job) -> usize {
    let socket = UdpSocket::bind(LOOPBACK).unwrap();
    let (address, mut buffer) = (socket.local_addr().unwrap(), vec![1; job.size]);
    job.each(|| (socket.send_to(&buffer, address).unwrap(), socket.recv(&mut buffer).unwrap()))
}

/// Writes a whole file and reads it back.
pub fn file(job: Job) -> usize {
    let path = std::env::temp_dir().join(format!("greenlane-wide-{}", std::process::id()));
    let contents = vec![1; job.size];
    job.each(|| {
        fs::write(&path, &contents).unwrap();
        assert_eq!(fs::read(&path).unwrap().len(), job.size);
        fs::remove_file(&path).unwrap();
    })
}

pub fn metadata(job: Job) -> usize {
    job.each(|| fs::metadata("/").unwrap())
}

pub fn process(job: Job) -> usize {
    job.each(|| assert!(Command::new("true").output().unwrap().status.success()))
}
