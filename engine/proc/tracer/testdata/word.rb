# Prints the address of a word, then evaluates each line and prints its value.
require "fiddle"
$stdout.sync = true

# On AMD processors a masked store, as in memset, triggers a watchpoint anywhere in
# its 64 bytes, and under QEMU so can an unaligned store elsewhere in the page. The
# word is therefore padded by a page on both sides.
WORD = Fiddle::Pointer.malloc(8192) + 4096
WORD[0, 8] = "\0" * 8

# Writes the word's first byte with a single store.
def store(n)
  WORD[0] = n
end

def libc(name, *args)
  Fiddle::Function.new(Fiddle::Handle::DEFAULT[name], args.map { Fiddle::TYPE_VOIDP }, Fiddle::TYPE_INT).call(*args)
end

# Blocks in C, with no retry after EINTR. Returns 0 on timeout.
def epoll_wait(milliseconds)
  libc("epoll_wait", $epoll ||= libc("epoll_create1", 0), Fiddle::Pointer.malloc(16), 1, milliseconds)
end

# Each lambda blocks in C until a timeout of the given milliseconds. It returns
# whether the call ended with the result of a timeout.
def pack_timespec(milliseconds)
  [milliseconds / 1000, milliseconds % 1000 * 1_000_000].pack("q2")
end

def pack_timeval(milliseconds)
  [milliseconds / 1000, milliseconds % 1000 * 1000].pack("q2")
end

def eagain?(result)
  result == -1 && Fiddle.last_error == Errno::EAGAIN::Errno
end

BLOCKING_CALLS = {
  epoll_wait: ->(ms) { epoll_wait(ms) == 0 },
  sigtimedwait: ->(ms) { eagain?(libc("sigtimedwait", [1 << 40].pack("Qx120"), 0, pack_timespec(ms))) },
  ppoll: ->(ms) { libc("ppoll", 0, 0, pack_timespec(ms), 0) == 0 },
  select: ->(ms) { libc("select", 0, 0, 0, 0, pack_timeval(ms)) == 0 },
  read: lambda do |ms|
    descriptors = Fiddle::Pointer.malloc(8)
    libc("socketpair", 1, 1, 0, descriptors) # AF_UNIX, SOCK_STREAM
    socket = descriptors[0, 4].unpack1("i")
    libc("setsockopt", socket, 1, 20, pack_timeval(ms), 16) # SOL_SOCKET, SO_RCVTIMEO
    eagain?(libc("read", socket, descriptors, 1))
  end
}

# Returns the milliseconds that a blocking call took, or :failed.
def time_call(name, milliseconds)
  start = Process.clock_gettime(Process::CLOCK_MONOTONIC, :millisecond)
  return :failed unless BLOCKING_CALLS.fetch(name).call(milliseconds)

  Process.clock_gettime(Process::CLOCK_MONOTONIC, :millisecond) - start
end

puts WORD.to_i
while (line = $stdin.gets)
  puts eval(line).inspect
end
puts "done"
