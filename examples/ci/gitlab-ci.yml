# For .gitlab-ci.yml.
default:
  image: rust:1.95
  before_script:
    - cargo install --locked chaintape

stages: [test, report]

test:
  stage: test
  parallel: 3
  script:
    - chaintape test --job gitlab --allow-empty --json > "job-$CI_NODE_INDEX.json"
  artifacts:
    when: always
    paths: [job-*.json]

report:
  stage: report
  when: always
  script:
    - chaintape report job-*.json --junit junit.xml
  artifacts:
    when: always
    reports:
      junit: junit.xml
