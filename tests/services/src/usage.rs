use std::fs::read_to_string;

/// What a live process has used so far, over all its threads.
#[derive(Clone, Copy, Debug)]
pub struct ProcessUsage {
    /// User and system time.
    pub cpu_seconds: f64,
    pub rss_bytes: u64,
    pub peak_rss_bytes: u64,
    /// The part of the RSS that is not mapped from files, which the kernel may drop.
    pub private_bytes: u64,
}

impl ProcessUsage {
    #[track_caller]
    pub fn of(pid: u32) -> Self {
        Self::try_of(pid).unwrap_or_else(|| panic!("process {pid} has exited, so its usage is unknown"))
    }

    /// `None` once the process has exited.
    pub fn try_of(pid: u32) -> Option<Self> {
        let stat = read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let status = read_to_string(format!("/proc/{pid}/status")).ok()?;
        // The command's name may hold spaces, so utime and stime are counted from its closing bracket.
        let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let ticks: f64 = times.map(|field| field.parse::<f64>().ok()).sum::<Option<_>>()?;
        // SAFETY: sysconf only reads a constant.
        let ticks_per_second = unsafe { libc::sysconf(libc::_SC_CLK_TCK) } as f64;
        let bytes = |label: &str| {
            let kibibytes = status.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?;
            Some(kibibytes.parse::<u64>().ok()? * 1024)
        };
        Some(Self {
            cpu_seconds: ticks / ticks_per_second,
            rss_bytes: bytes("VmRSS:")?,
            peak_rss_bytes: bytes("VmHWM:")?,
            private_bytes: bytes("RssAnon:")?,
        })
    }
}
