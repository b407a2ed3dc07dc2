# Documents part of the standard library: a heap that grows throughout.
require "rdoc/rdoc"
require "tmpdir"

sources = %w[optparse.rb fileutils.rb ipaddr.rb pp.rb tempfile.rb].map { |name| File.join(RbConfig::CONFIG["rubylibdir"], name) }
Dir.mktmpdir { |dir| RDoc::RDoc.new.document(["--quiet", "--op", File.join(dir, "doc"), *sources]) }
