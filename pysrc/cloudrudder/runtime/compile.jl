# Compiles the active project in one child process. `using` would load Pkg's machinery first.
package = Base.identify_package("CloudRudder")
Base.isprecompiled(package) || Base.compilecache(package)
