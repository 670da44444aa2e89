#!/usr/bin/env bash
# Installs the servers that the tests, the demo and the benchmark start. What is already there is kept.
# Usage: install.sh [postgres|postgis|postgres-versions|mariadb|mysql|kafka|nats|debezium|avro-client ...]    (default: all)
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../../scripts/common.sh"

conda_postgres_majors=(14 18)
mysql_version=${WAKELINE_TEST_MYSQL:-8.4}
java_version=25
kafka_version=4.4.0
debezium_version=3.7.1.Final
avro_client_version=2.16.2
logger=org.slf4j:slf4j-simple:1.7.36

install_postgres() {
  compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || apt_install postgresql # contrib is part of it
  have openssl || apt_install openssl
}

# For the newest of the distribution's servers, which is the one that the tests start.
install_postgis() {
  local major
  install_postgres
  major=$(printf '%s\n' /usr/lib/postgresql/*/bin/initdb | cut -d/ -f5 | sort -n | tail -1)
  [[ -e /usr/share/postgresql/$major/extension/postgis.control ]] || apt_install "postgresql-$major-postgis-3"
}

# PostgreSQL refuses to run as root, so root's servers run as nobody, who cannot enter a private home folder.
folder_for_postgres() {
  if ((EUID == 0)) && ! setpriv --reuid nobody --regid nogroup --clear-groups test -x "$cache"; then
    echo /var/cache/wakeline
  else
    echo "$cache"
  fi
}

install_postgres_versions() {
  local major prefix
  for major in "${conda_postgres_majors[@]}"; do
    [[ -x $cache/postgres-$major/bin/initdb ]] && continue
    if ! have micromamba; then
      [[ ${CI:-} != true ]] || fail "CI must test PostgreSQL $major, which comes through micromamba: install that"
      say "Leaving out PostgreSQL $major: it comes through micromamba, which is not installed."
      continue
    fi
    prefix=$(folder_for_postgres)/conda-postgres-$major
    say "Fetching PostgreSQL $major from conda-forge into $prefix"
    rm -rf "$prefix"
    micromamba create -y -q -p "$prefix" -c conda-forge "postgresql=$major" >&2
    ln -sfn "$prefix" "$cache/postgres-$major"
  done
}

# Makes the data folder that each test's server copies, with the given command.
initialise() {
  local folder=$cache/$1-data
  shift
  [[ -d $folder ]] && return
  rm -rf "$folder.partial"
  "$@" --user="$(id -un)" --datadir="$folder.partial" >"$folder.log" 2>&1 || fail "$1 failed: see $folder.log"
  rm -f "$folder.log" "$folder.partial/auto.cnf" # so that each copy gets its own UUID
  mv "$folder.partial" "$folder"
}

# Only the programs: the package mariadb-server would also set up and start a service.
install_mariadb() {
  [[ -x /usr/sbin/mariadbd ]] || apt_install mariadb-server-core mariadb-client-core
  initialise mariadb mariadb-install-db --no-defaults --auth-root-authentication-method=normal --skip-test-db \
    --innodb-log-file-size=32M
}

install_mysql() {
  local prefix=$cache/mysql-$mysql_version
  if [[ -x $prefix/bin/mysqld ]]; then
    :
  elif ! have micromamba; then
    [[ ${CI:-} != true ]] || fail "CI must test MySQL $mysql_version, which comes through micromamba: install that"
    say "Leaving out MySQL $mysql_version: it comes through micromamba, which is not installed."
    return
  else
    say "Fetching MySQL $mysql_version from conda-forge into $prefix"
    rm -rf "$prefix"
    micromamba create -y -q -p "$prefix" -c conda-forge mysql-{server,client}="$mysql_version" >&2
  fi
  initialise "mysql-$mysql_version" "$prefix/bin/mysqld" --no-defaults --initialize-insecure --innodb-redo-log-capacity=32M
}

install_java() {
  local major=0
  have java && major=$(java -XshowSettings:properties -version 2>&1 | sed -n 's/.*java.specification.version = //p')
  ((${major%%.*} >= java_version)) && return
  (apt_install "openjdk-$java_version-jre-headless") || fail "Kafka and Debezium run on Java $java_version: put its java on PATH"
}

pom_for() {
  local coordinate group artifact version
  echo '<project><modelVersion>4.0.0</modelVersion>'
  echo '<groupId>wakeline</groupId><artifactId>services</artifactId><version>0</version><dependencies>'
  for coordinate; do
    IFS=: read -r group artifact version <<<"$coordinate"
    echo "<dependency><groupId>$group</groupId><artifactId>$artifact</artifactId><version>$version</version></dependency>"
  done
  echo '</dependencies></project>'
}

# Fills $cache/NAME with the jars of the given group:artifact:version coordinates and of all that they need.
fetch_jars() {
  local folder=$cache/$1
  shift
  [[ -f $folder/pom.xml && $(<"$folder/pom.xml") == "$(pom_for "$@")" ]] && return
  have mvn || apt_install maven
  say "Fetching $* with Maven into $folder"
  rm -rf "$folder" "$folder.partial"
  mkdir "$folder.partial"
  pom_for "$@" >"$folder.partial/pom.xml"
  mvn -B -q -f "$folder.partial/pom.xml" dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory=. >&2
  mv "$folder.partial" "$folder"
}

install_kafka() {
  install_java
  fetch_jars kafka org.apache.kafka:{kafka_2.13,kafka-tools}:$kafka_version $logger
}

install_nats() {
  have nats-server || [[ -x /usr/sbin/nats-server ]] || apt_install nats-server
}

install_debezium() {
  install_java
  fetch_jars connect org.apache.kafka:connect-runtime:$kafka_version $logger
  fetch_jars debezium-postgres io.debezium:debezium-connector-postgres:$debezium_version
  fetch_jars debezium-mysql io.debezium:debezium-connector-mysql:$debezium_version
}

install_avro_client() {
  python_environment avro-client "confluent-kafka[avro]==$avro_client_version"
}

(($#)) || set -- postgres postgis postgres-versions mariadb mysql kafka nats debezium avro-client
mkdir -p "$cache"
exec 9>"$cache/install.lock"
flock 9
for service; do
  case $service in
    postgres | postgis | postgres-versions | mariadb | mysql | kafka | nats | debezium | avro-client) "install_${service//-/_}" 9>&- ;;
    *) fail "unknown service '$service': choose from postgres, postgis, postgres-versions, mariadb, mysql, kafka, nats, debezium and avro-client" ;;
  esac
done
