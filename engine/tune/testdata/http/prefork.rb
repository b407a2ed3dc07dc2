# Usage: prefork.rb PORT. Three forked workers render a catalog and keep recent sessions.
require "json"
require "socket"

CATALOG = Array.new(15_000) { |id| { "id" => id, "title" => "title #{id}", "tags" => ["a#{id % 13}", "b#{id % 29}"] } }
listener = TCPServer.new("127.0.0.1", Integer(ARGV.fetch(0)))
workers = Array.new(3) do
  fork do
    sessions = {}
    loop do
      socket = listener.accept
      id = socket.gets("\r\n\r\n").to_s[/\d+/].to_i
      items = JSON.parse(JSON.generate(CATALOG[id * 7 % 14_000, 200]))
      body = items.map { |item| "<li>#{item["title"].upcase} #{item["tags"].join(", ")}</li>" }.join
      sessions[id % 150] = items.first(20)
      socket.write("HTTP/1.1 200 OK\r\nContent-Length: #{body.bytesize}\r\nConnection: close\r\n\r\n", body)
      socket.close
    end
  end
end
trap("TERM") { workers.each { |pid| Process.kill("TERM", pid) } }
Process.waitall
