# The configuration of a Puma cluster that serves App, with the protocol of server.rb.
require "socket"
require_relative "app"

$leak_kind = ENV.fetch("LEAK_KIND", "registry")
app App
workers 1
threads 3, 3
bind "tcp://127.0.0.1:0"
raise_exception_on_sigterm false
on_worker_boot do
  port = ObjectSpace.each_object(TCPServer).find { |server| !server.closed? }.addr[1]
  $stdout.syswrite("#{$leak_kind} #{$$} #{port}\n")
end
Thread.new { $stdin.read && Process.kill(:TERM, $$) }.thread_variable_set(:fork_safe, true)
