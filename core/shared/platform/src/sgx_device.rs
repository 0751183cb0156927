//! The ioctls of Occlum's `/dev/sgx`. This is the only unsafe code in this crate.

#![expect(unsafe_code, reason = "the device is driven by ioctls")]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use nix::libc;

pub type TargetInfo = [u8; 512];
pub type KeyRequest = [u8; 512];
pub type RawReport = [u8; 432];

const SELF_TARGET: u32 = 0x8200_7303;
const CREATE_REPORT: u32 = 0xc018_7304;
const VERIFY_REPORT: u32 = 0x41b0_7305;
const QUOTE_SIZE: u32 = 0x8004_7307;
const QUOTE: u32 = 0xc018_7308;
const KEY: u32 = 0xc010_730b;
/// The size comes from the host. A real quote has about 5 KiB.
const QUOTE_BYTES_MAX: u32 = 64 * 1024;

/// Occlum reads these buffers as structures, so they must be aligned like one.
#[repr(C, align(512))]
struct Aligned<T>(T);

pub struct Device(File);

impl Device {
    pub fn open() -> io::Result<Self> {
        File::open("/dev/sgx").map(Self)
    }

    pub fn target(&self) -> io::Result<TargetInfo> {
        let mut target = Aligned([0; 512]);
        // SAFETY: the call writes 512 bytes.
        unsafe { self.call(SELF_TARGET, &mut target) }.map(|()| target.0)
    }

    pub fn report(&self, target: TargetInfo, data: [u8; 64]) -> io::Result<RawReport> {
        let (mut target, mut data, mut report) =
            (Aligned(target), Aligned(data), Aligned([0; 432]));
        let mut pointers = [target.0.as_mut_ptr(), data.0.as_mut_ptr(), report.0.as_mut_ptr()];
        // SAFETY: the call takes pointers to 512, 64 and 432 bytes, and keeps none.
        unsafe { self.call(CREATE_REPORT, &mut pointers) }.map(|()| report.0)
    }

    pub fn verify(&self, report: RawReport) -> io::Result<()> {
        // SAFETY: the call reads 432 bytes.
        unsafe { self.call(VERIFY_REPORT, &mut Aligned(report)) }
    }

    pub fn key(&self, request: KeyRequest) -> io::Result<[u8; 16]> {
        let (mut request, mut key) = (Aligned(request), Aligned([0; 16]));
        // SAFETY: the call takes pointers to 512 and 16 bytes, and keeps none.
        unsafe { self.call(KEY, &mut [request.0.as_mut_ptr(), key.0.as_mut_ptr()]) }.map(|()| key.0)
    }

    pub fn quote(&self, mut data: [u8; 64]) -> io::Result<Vec<u8>> {
        let mut size = 0u32;
        // SAFETY: the call writes one u32.
        unsafe { self.call(QUOTE_SIZE, &mut size) }?;
        size = size.min(QUOTE_BYTES_MAX);
        let mut quote = vec![0; size as usize];
        let mut pointers = [data.as_mut_ptr(), (&raw mut size).cast(), quote.as_mut_ptr()];
        // SAFETY: the call takes pointers to 64 bytes, a size, and that many bytes, and keeps none.
        unsafe { self.call(QUOTE, &mut pointers) }.map(|()| quote)
    }

    /// # Safety
    /// `argument` must have the layout that `number` expects.
    unsafe fn call<T>(&self, number: u32, argument: &mut T) -> io::Result<()> {
        // SAFETY: the file is open, and the caller guarantees the argument's layout.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), number as _, std::ptr::from_mut(argument)) }
        {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
