Session = Struct.new(:token)

module Registry
  @entries = { tenant: Array.new(500) { |i| Session.new("secret-#{i}") } }
end

def create_callback
  buffer = "x" * 100_000
  -> { buffer }
end

$callback = create_callback
$worker = Thread.new { sleep }
$worker.name = "mail \"queue\""
Thread.pass until $worker.stop?
GC.start
puts "ready"
$stdout.flush
$stdin.read
