# gcview's agent, which `gcview run --dumps` preloads through RUBYOPT. It starts
# allocation tracing, whose table gcview reads from outside, and stops it where it
# would crash Ruby. It defines no constant, starts no thread and traps no signal.
return unless RUBY_ENGINE == "ruby" && RUBY_VERSION >= "2.7"

# Its state is in an anonymous module, because Ractors can share one.
Module.new do |agent|
  option = "-r#{__FILE__}".freeze
  main_ractor = (Ractor.current if defined?(Ractor))

  # Child processes must not load the agent.
  rest = ENV.fetch("RUBYOPT", "").b.sub(/ ?#{Regexp.escape(option.b)}/n, "")
  ENV["RUBYOPT"] = rest.empty? ? nil : rest

  # The clones keep the original methods, whatever is redefined or stubbed later.
  require "objspace"
  process, gc = Process.clone, GC.clone

  # Redefines a function in place, so that no class gains an ancestor. Any Ractor
  # may call it, so its body may use only shareable objects.
  redefine = lambda do |name, *modules, &body|
    verbose, $VERBOSE = $VERBOSE, nil
    Ractor.make_shareable(body) if main_ractor
    modules.each do |mod|
      mod.define_singleton_method(name, &body)
      mod.send(:private, mod.define_method(name, &body)) if mod.private_method_defined?(name, false)
    end
  ensure
    $VERBOSE = verbose
  end

  # An exec propagates the agent in two cases: the command of `bundle exec`, and a
  # restart of this program.
  pid, script, file = process.pid, File.basename($0.b).freeze, __FILE__.dup.freeze
  bundler = script.match?(/\Abundler?[\d.]*\z/)
  redefine.(:exec, Kernel, Process) do |*args|
    restart = script != "-e" && args.flatten.grep(String).any? { |arg| File.basename(arg.b) == script }
    # Ruby would not start if a TMPDIR cleaner has deleted this file.
    next process.exec(*args) unless process.pid == pid && (bundler || restart) && File.exist?(file)

    begin
      before = ENV["RUBYOPT"]
      ENV["RUBYOPT"] = [before, option].compact.join(" ")
      process.exec(*args)
    ensure
      ENV["RUBYOPT"] = before
    end
  end

  # gcview has left the program running, so nothing would read the table.
  next if File.exist?(File.join(File.dirname(file), "detached"))

  # gcview finds this string in the heap (tracing.go). It is built at run time, so
  # that no literal equals it.
  state = String.new("gcview-tracing") << ":"
  # The GC can free this module and block, so ObjectSpace retains the string.
  ObjectSpace.singleton_class.instance_variable_set(:@gcview_tracing_state, state)

  # The tracer's table has no lock, and its hooks miss what another Ractor's GC frees,
  # so a Ractor crashes it or leaves stale entries that crash the next compaction.
  # Automatic compaction crashes it before 3.4.
  compaction_is_unsafe = RUBY_VERSION < "3.4" && GC.respond_to?(:auto_compact=)
  is_tracing = false
  define_singleton_method(:stop_tracing) do |reason|
    next unless is_tracing

    is_tracing = false
    ObjectSpace.trace_object_allocations_stop
    ObjectSpace.trace_object_allocations_clear
    state << reason
  end

  # A library that was loaded before the agent may have made tracing unsafe.
  next state << "ractor" if main_ractor && Ractor.count > 1
  next state << "auto_compact" if compaction_is_unsafe && gc.auto_compact

  # It is disabled last: another thread may call Ractor.new while this block runs.
  first_ractor = TracePoint.new(:call) do
    stop_tracing("ractor")
    first_ractor.disable
  end
  first_ractor.enable(target: Ractor.method(:new)) if main_ractor
  if compaction_is_unsafe
    redefine.(:auto_compact=, GC) do |is_enabled|
      agent.stop_tracing("auto_compact") if is_enabled && Ractor.current == main_ractor
      gc.auto_compact = is_enabled
    end
  end

  is_tracing = true
  ObjectSpace.trace_object_allocations_start
end
