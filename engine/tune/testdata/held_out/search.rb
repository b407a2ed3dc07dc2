# Usage: search.rb PORT. One process with a thread for each connection ranks documents from an inverted index, and caches results.
require "socket"

random = Random.new(11)
TERMS = Array.new(600) { |i| "term#{i}" }
DOCUMENTS = Array.new(6000) { Array.new(10) { TERMS[(random.rand**2 * TERMS.size).to_i] }.join(" ") }
INDEX = Hash.new { |index, term| index[term] = [] }
DOCUMENTS.each_with_index { |text, id| text.split.uniq.each { |term| INDEX[term] << id } }
cache = {}
listener = TCPServer.new("127.0.0.1", Integer(ARGV.fetch(0)))
loop do
  Thread.new(listener.accept) do |socket|
    id = socket.gets("\r\n\r\n").to_s[/\d+/].to_i
    term = TERMS[id * 13 % TERMS.size]
    hits = INDEX.fetch(term, []).first(120).map { |document| [DOCUMENTS[document].split.count(term), "#{document}: #{DOCUMENTS[document]}"] }
    body = (cache[id % 300] = hits.max_by(30, &:first).map(&:last)).join("\n")
    socket.write("HTTP/1.1 200 OK\r\nContent-Length: #{body.bytesize}\r\nConnection: close\r\n\r\n", body)
    socket.close
  end
end
