# A forking, threaded HTTP server with a worker for each leak of App. A worker
# prints "KIND PID PORT", and exits at the end of standard input.
require "socket"
require_relative "app"

App::LEAKS.each_key do |kind|
  fork do
    $leak_kind = kind
    server = TCPServer.new("127.0.0.1", 0)
    3.times do
      Thread.new do
        loop do
          client = server.accept
          nil while client.gets.to_s.size > 2
          client.write("HTTP/1.0 200 OK\r\n\r\n", *App.call({}).last)
        rescue SystemCallError
          next
        ensure
          client&.close
        end
      end
    end
    $stdout.syswrite("#{kind} #{$$} #{server.addr[1]}\n")
    $stdin.read
    exit!
  end
end
Process.waitall
