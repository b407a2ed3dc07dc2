# Each input line names a call, which blocks in C for an hour on a new descriptor. Its errno
# is printed if it fails. The handler of SIGHUP blocks all signals and reads one byte of input.
require "fiddle"
$stdout.sync = true

def call_libc(name, *arguments)
  Fiddle::Function.new(Fiddle::Handle::DEFAULT[name], arguments.map { Fiddle::TYPE_VOIDP }, Fiddle::TYPE_INT).call(*arguments)
end

TIMEOUT_SECONDS = 3600
BUFFER = Fiddle::Pointer.malloc(16)

def create_socket
  call_libc("socketpair", 1, 1, 0, BUFFER) # AF_UNIX, SOCK_STREAM
  BUFFER[0, 4].unpack1("i")
end

CALLS = {
  "epoll_pwait" => -> { call_libc("epoll_pwait", call_libc("epoll_create1", 0), BUFFER, 1, TIMEOUT_SECONDS * 1000, 0) },
  "sigtimedwait" => -> { call_libc("sigtimedwait", [1 << 40].pack("Qx120"), 0, [TIMEOUT_SECONDS, 0].pack("q2")) },
  "recv" => -> { call_libc("recv", create_socket, BUFFER, 1, 0) },
  "recv_with_timeout" => lambda do
    socket = create_socket
    call_libc("setsockopt", socket, 1, 20, [TIMEOUT_SECONDS, 0].pack("q2"), 16) # SOL_SOCKET, SO_RCVTIMEO
    call_libc("recv", socket, BUFFER, 1, 0)
  end
}

call_libc("sigaction", Signal.list["HUP"], [Fiddle::Handle::DEFAULT["getchar"], -1].pack("Qqx136"), 0)
puts "ready"
while (name = $stdin.gets(chomp: true))
  puts CALLS.fetch(name).call < 0 ? Fiddle.last_error : "returned"
end
