# Usage: cluster.rb PORT. A Puma cluster of two workers, in which each request for an item runs one major collection.
require "puma/cli"

app = lambda do |env|
  GC.start if env["PATH_INFO"].start_with?("/items/")
  [200, {}, ["ok"]]
end
configuration = Puma::Configuration.new(config_files: ["-"]) do |c|
  c.bind "tcp://127.0.0.1:#{ARGV.fetch(0)}"
  c.workers 2
  c.threads 1, 1
  c.app app
  c.on_worker_boot do
    5.times { GC.start } # These precede the load.
    $ballast = "x" * (40 << 20)
    File.write(ENV.fetch("PID_FILE"), "#{Process.ppid} #{Process.pid} ", mode: "a")
  end
end
Puma::Launcher.new(configuration, events: Puma::Events.null).run
