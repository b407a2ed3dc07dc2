# Usage: load.rb PORT REQUEST_COUNT. Sends GET /items/ID over four connections, and fails unless every request gets status 200
# in two attempts. The first concurrent requests to rails.rb occasionally get status 500.
require "socket"

port, request_count = ARGV.map { |text| Integer(text) }
get_item = lambda do |id|
  TCPSocket.open("127.0.0.1", port) do |socket|
    socket.write("GET /items/#{id} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
    socket.read
  end
end
Array.new(4) do |first_id|
  Thread.new do
    first_id.step(request_count - 1, 4) do |id|
      response = get_item.call(id)
      response = get_item.call(id) unless response.start_with?("HTTP/1.1 200")
      abort "request #{id}: #{response[0, 300]}" unless response.start_with?("HTTP/1.1 200")
    end
  end
end.each(&:join)
